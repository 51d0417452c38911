#include "lib/program/validate.h"

#include "lib/program/calls.h"
#include "lib/program/value.h"
#include "lib/testing/testing.h"

namespace preflight {
namespace {

using ::testing::ElementsAre;

absl::Status Validate(std::string_view text) { return ValidateProgram(ParseProgram(text)).status(); }

TEST(ValidateTest, NamesADanglingNameAndTheNearestOne) {
  EXPECT_THAT(Validate("inputs: 'hidden'\n y = Relu(hiden)"),
              FailsWith(R"(op 0 (Relu): it reads "hiden", and there is no such value; did you mean "hidden"?)"));
  EXPECT_THAT(Validate("outputs: 'y'"), FailsWith(R"(outputs names "y")"));
  EXPECT_THAT(Validate("values { name: 'g' gradient_of: 'w' }"), FailsWith(R"(gradient_of names "w")"));
  EXPECT_THAT(Validate("= Free() { frees: 'x' }"), FailsWith(R"(frees names "x")"));
}

TEST(ValidateTest, RefusesAReadBeforeTheWrite) {
  EXPECT_THAT(Validate("inputs: 'x'\n z = Relu(y)\n y = Relu(x)"), FailsWith("before op 1 (Relu) writes it"));
  EXPECT_THAT(Validate("y = Relu(y)"), FailsWith("before op 0"));
  EXPECT_THAT(Validate("values { name: 'w' }\n y = Relu(w)"), FailsWith("is no input, has no data"));
}

TEST(ValidateTest, ABlocksValuesAreNotSeenOutsideIt) {
  EXPECT_THAT(Validate("= If() { blocks {\n t = Make()\n } }\n y = Relu(t)"), FailsWith("no such value"));
  EXPECT_THAT(Validate("inputs: 'x' functions { type: 'F' body { outputs: 'x' } }"), FailsWith("function \"F\""));
}

TEST(ValidateTest, RefusesBadSizesAndFacts) {
  EXPECT_THAT(Validate("values { name: 'x' shape: '[2, -1]' }"), FailsWith("cannot be negative"));
  EXPECT_THAT(Validate("values { name: 'x' shape: '2x3' }"), FailsWith("not in brackets"));
  EXPECT_THAT(Validate("values { name: 'x' size_bytes: 'n +' }"), FailsWith("a number or a name is missing"));
  EXPECT_THAT(Validate("values { name: 'x' shape: '[3]' data { ints: [1, 2] } }"), FailsWith("has 2 elements"));
  EXPECT_THAT(Validate("values { name: 'x' } values { name: 'x' }"), FailsWith("listed twice"));
  EXPECT_THAT(Validate("values { name: 'a' alias_of: 'b' } values { name: 'b' alias_of: 'a' }"),
              FailsWith("alias of itself"));
  EXPECT_THAT(Validate("inputs: ['a', 'b']\n c@b = View(a)"), FailsWith("not an operand"));
}

TEST(ShapeTest, EvaluatesExpressions) {
  const DimSizes sizes = {{"n", 7}, {"beam width", 4}, {"長さ", 2}};
  const auto size = [&](std::string_view dim) { return EvaluateDim(dim, sizes).value(); };
  EXPECT_EQ(size("2*n + 1"), 15);
  EXPECT_EQ(size("(n - 1)//2 * 'beam width'"), 12);
  EXPECT_EQ(size("Max(1, n % 4, 長さ) - min(n, 1)"), 2);
  EXPECT_EQ(size("n * m"), std::nullopt);
  EXPECT_EQ(size("?"), std::nullopt);
  EXPECT_THAT(EvaluateDim("n - 8", sizes), FailsWith("negative"));
  EXPECT_THAT(EvaluateDim("n // 0", sizes), FailsWith("divides by zero"));
  EXPECT_THAT(EvaluateDim("n * 4611686018427387904", sizes), FailsWith("64 bits"));
  EXPECT_THAT(EvaluateDim(std::string(100000, '('), sizes), FailsWith("nests"));
}

TEST(ShapeTest, AnyNameOfADimensionComesBack) {
  for (const char* name :
       {"batch", "past + 1", "batch size", "batch-size", "a,b", "3", "it's", "'q'", "floor(h/2)", "x]", " n"}) {
    const std::string dim = DimFromName(name);
    EXPECT_THAT(*SplitShape("[" + dim + ", 2]"), ElementsAre(dim, "2"));
    EXPECT_EQ(NameFromDim(dim), name);
    EXPECT_EQ(*EvaluateDim(dim, {{name, 5}}), 5) << name;
  }
}

TEST(ValueTest, SizesFollowFromTheFacts) {
  const auto size = [](const std::string& facts) {
    return SizeInBytes(ParseProgram("values {" + facts + "}").values(0), {{"n", 3}});
  };
  EXPECT_EQ(*size("dtype: FLOAT32 shape: '[]'"), 4);
  EXPECT_EQ(*size("dtype: INT4 shape: '[n]'"), 2);
  EXPECT_EQ(*size("dtype: FLOAT32 shape: '[?, 0]'"), 0);
  EXPECT_EQ(*size("size_bytes: '16 * n'"), 48);
  EXPECT_EQ(*size("dtype: FLOAT32"), std::nullopt);
  EXPECT_EQ(*size("dtype: STRING shape: '[2]'"), std::nullopt);
  EXPECT_EQ(*size("containers: SEQUENCE dtype: FLOAT32 shape: '[2]'"), std::nullopt);
  EXPECT_THAT(size("dtype: FLOAT32 shape: '[4294967296, 1073741824]'"), FailsWith("64 bits"));
}

TEST(CallsTest, RefusesRecursionAndExplosionQuickly) {
  Program recursive = ParseProgram("= F()\n functions { type: 'F' body {\n = F()\n } }");
  EXPECT_THAT(ExpandCalls(recursive), FailsWith("calls itself"));
  std::string text = "= F0()\n";
  for (int i = 0; i < 80; ++i)
    absl::StrAppend(&text, "functions { type: 'F", i, "' body {\n = F", i + 1, "()\n = F", i + 1, "()\n } }\n");
  Program doubling = ParseProgram(text);
  EXPECT_THAT(ExpandCalls(doubling), FailsWith("more than 2000000 ops"));
}

}  // namespace
}  // namespace preflight
