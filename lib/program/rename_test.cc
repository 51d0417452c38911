#include "lib/program/rename.h"

#include <random>

#include "absl/container/btree_set.h"
#include "absl/strings/str_replace.h"
#include "lib/base/proto_text.h"
#include "lib/base/status.h"
#include "lib/program/diff.h"
#include "lib/program/name_rules.h"
#include "lib/testing/random_program.h"
#include "lib/testing/testing.h"

namespace preflight {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

absl::Status RenameBy(const std::vector<NamePair>& map, Program& program, bool merge = false) {
  const ProgramIndex index = IndexOf(program);
  Findings findings;
  RETURN_IF_ERROR(Rename(NamesFromMap(map, index, findings), merge, index, program));
  IndexOf(program);
  return absl::OkStatus();
}

TEST(RenameTest, AppliesAllRulesAtOnce) {
  Program program = ParseProgram("inputs: ['a', 'b', 'c']\n y = F(a, b, c)");
  ASSERT_OK(RenameBy({{"a", "b"}, {"b", "a"}}, program));
  EXPECT_THAT(program.inputs(), ElementsAre("b", "a", "c"));
  ASSERT_OK(RenameBy({{"b", "c"}, {"c", "d"}}, program));
  EXPECT_THAT(OpsOf(program), ElementsAre("y = F(c, a, d)"));
}

// Paddle#27705 is the declaration.
TEST(RenameTest, ReachesEveryPlaceWhereANameLives) {
  constexpr std::string_view kText = R"(
    inputs: "w" outputs: "w"
    values { name: "w" dtype: FLOAT32 shape: "[3]" parameter { attributes { name: "k" value_name: "w" } } }
    values { name: "tied" alias_of: "w" gradient_of: "w" optimizer_state_of: "w" quantization { key: "S" value: "w" } }
    v@w = View(w) { attributes { name: "xs" value_names: "w" } frees: "w" }
    w = Update(w) { blocks { ops { type: "Inner" blocks { outputs: "w" } } } }
    training { algorithm { assignments { target: "w" value: "w" } } })";
  Program program = ParseProgram(kText);
  const std::string before = PrintText(program);
  ASSERT_OK(RenameBy({{"w", "z"}}, program));
  EXPECT_EQ(PrintText(program), absl::StrReplaceAll(before, {{"\"w\"", "\"z\""}}));
}

TEST(RenameTest, LeavesOtherKindsOfNameAlone) {
  Program program = ParseProgram(R"(
    name: "x" inputs: "x" values { name: "x" shape: "[x]" }
    y = x(x) { name: "x" inputs {} attributes { name: "x" string_value: "x" } })");
  ASSERT_OK(RenameBy({{"x", "z"}}, program));
  EXPECT_EQ(PrintText(program), PrintText(ParseProgram(R"(
    name: "x" inputs: "z" values { name: "z" shape: "[x]" }
    y = x(z) { name: "x" inputs {} attributes { name: "x" string_value: "x" } })")));
}

TEST(RenameTest, RefusesACollisionWithBothPlacesAndChangesNothing) {
  Program program = ParseProgram("inputs: 'a'\n b = Relu(a)");
  EXPECT_THAT(RenameBy({{"b", "a"}}, program),
              FailsWith("\"a\" is an input of the program\n  \"b\" is the result of op 0 (Relu)"));
  EXPECT_THAT(OpsOf(program), ElementsAre("b = Relu(a)"));
}

constexpr std::string_view kLoop = R"(
  inputs: ["outer", "unread"]
  y = Loop() { blocks { slot: "body" inputs: "i" outputs: "t"
    t = Add(i, outer)
  } })";

TEST(RenameTest, RefusesACaptureInEitherDirection) {
  Program program = ParseProgram(kLoop);
  EXPECT_THAT(RenameBy({{"outer", "i"}}, program), FailsWith("\"body\" of op 0 (Loop) would use the second"));
  EXPECT_THAT(RenameBy({{"i", "outer"}}, program, /*merge=*/true), FailsWith("would use the second"));
}

TEST(RenameTest, OnlyAnInputMayHideAnOuterValue) {
  Program program = ParseProgram(kLoop);
  EXPECT_THAT(RenameBy({{"t", "unread"}}, program), FailsWith("only the input of an op's block"));
  ASSERT_OK(RenameBy({{"i", "unread"}}, program));
  ASSERT_OK(RenameBy({{"unread", "both"}}, program));
  EXPECT_THAT(program.inputs(), ElementsAre("outer", "both"));
  EXPECT_THAT(OpsOf(program.ops(0).blocks(0)), ElementsAre("t = Add(both, outer)"));
}

TEST(RenameTest, TrainingCodeSharesItsNamesWithTheProgram) {
  Program program = ParseProgram("inputs: 'x' training { algorithm { inputs: 'label' } }");
  EXPECT_THAT(RenameBy({{"label", "x"}}, program), FailsWith("an input of the training algorithm"));
}

// Paddle#71476: the value needs its buffer if any reader of either name did.
TEST(MergeTest, KeepsEachReadersNeedInBothDirections) {
  for (const auto& [from, to] : {std::pair("a", "b"), std::pair("b", "a")}) {
    Program program = ParseProgram("inputs: 'a'\n b@a = Identity(a)\n s = Shape(shape(a))\n y = Relu(b)");
    ASSERT_OK(RenameBy({{from, to}}, program, /*merge=*/true));
    EXPECT_THAT(OpsOf(program), ElementsAre(absl::StrCat("s = Shape(", to, ")"), absl::StrCat("y = Relu(", to, ")")));
    EXPECT_TRUE(program.ops(0).inputs(0).shape_only());
    EXPECT_FALSE(program.ops(1).inputs(0).shape_only());
  }
}

TEST(MergeTest, KeepsOnlyTheLastFree) {
  Program program = ParseProgram("a = Make()\n b@a = Identity(a) { frees: 'a' }\n y = Relu(b) { frees: 'b' }");
  ASSERT_OK(RenameBy({{"b", "a"}}, program, /*merge=*/true));
  EXPECT_THAT(program.ops(0).frees(), IsEmpty());
  EXPECT_THAT(program.ops(1).frees(), ElementsAre("a"));
}

TEST(MergeTest, JoinsTwoInputsAndTheirFacts) {
  Program program = ParseProgram(R"(
    inputs: ["a", "b"]
    values { name: "a" dtype: INT64 shape: "[n]" }
    values { name: "b" dtype: INT64 shape: "[n]" stop_gradient: true }
    y = Add(a, b))");
  ASSERT_OK(RenameBy({{"b", "a"}}, program, /*merge=*/true));
  EXPECT_THAT(program.inputs(), ElementsAre("a"));
  ASSERT_EQ(program.values_size(), 1);
  EXPECT_TRUE(program.values(0).stop_gradient());
}

TEST(MergeTest, JoinsTiedWeights) {
  Program program = ParseProgram(
      "values { name: 'head' alias_of: 'embed' } values { name: 'embed' parameter {} }\n y = F(head, embed)");
  ASSERT_OK(RenameBy({{"embed", "head"}}, program, /*merge=*/true));
  EXPECT_EQ(PrintText(program), PrintText(ParseProgram("values { name: 'head' parameter {} }\n y = F(head, head)")));
}

TEST(MergeTest, RefusesWhatIsNotOneValue) {
  const auto merge = [](std::string_view text) {
    Program program = ParseProgram(text);
    return RenameBy({{"b", "a"}}, program, /*merge=*/true);
  };
  EXPECT_THAT(merge("inputs: 'x'\n a = Relu(x)\n b = Relu(x)"), FailsWith("neither is an identity"));
  EXPECT_THAT(merge("inputs: 'a'\n = Transpose(a) { outputs { value: 'b' alias_of: 'a' view: true } }"),
              FailsWith("neither is"));
  EXPECT_THAT(merge("inputs: 'a'\n b@a = Identity(a)\n a = Relu(a)"), FailsWith("neither is"));
  EXPECT_THAT(merge("inputs: ['a', 'b'] values { name: 'a' shape: '[2]' } values { name: 'b' shape: '[3]' }"),
              FailsWith("[3]"));
  EXPECT_THAT(
      merge("inputs: ['a', 'b'] values { name: 'a' stop_gradient: true } values { name: 'b' stop_gradient: false }"),
      FailsWith("differ in stop_gradient"));
  EXPECT_THAT(merge("= Loop() { blocks { inputs: ['a', 'b'] } }"), FailsWith("by position"));
}

TEST(NameRulesTest, APatternReplacesItsFirstMatch) {
  const Program program = ParseProgram("inputs: ['a.1.a.2', 'b']");
  Findings findings;
  EXPECT_THAT(*NamesFromPattern(R"(a\.(\d))", R"(層\1)", IndexOf(program), findings), ElementsAre("層1.a.2", ""));
  EXPECT_THAT(findings.all(), IsEmpty());
  EXPECT_THAT(NamesFromPattern("(", "", IndexOf(program), findings), FailsWith("not an RE2 pattern"));
  EXPECT_THAT(NamesFromPattern("a", R"(\1)", IndexOf(program), findings), FailsWith("--to"));
  EXPECT_THAT(NamesFromPattern("^b$", "", IndexOf(program), findings), FailsWith("empty name"));
}

std::string PairsOf(std::string_view text, std::string_view program_text = "") {
  const Program program = ParseProgram(program_text);
  const absl::StatusOr<std::vector<NamePair>> map = ParseNameMap(text, IndexOf(program));
  std::string pairs = MessageOf(map);
  for (const NamePair& pair : map.value_or(std::vector<NamePair>()))
    absl::StrAppend(&pairs, pair.from, ">", pair.to, "|");
  return pairs;
}

TEST(NameRulesTest, AMapIsReadAsPeopleTypeIt) {
  EXPECT_EQ(PairsOf("# note\na,b\r\n\nc d\te\n  f   g \n\"h,i\",j,,\n,\nk;l\na,b"), "a>b|c d>e|f>g|h,i>j|k>l|");
  EXPECT_EQ(PairsOf("Names for v2\nNew name;why;Old name\nb;typo;a\n"), "a>b|");
  EXPECT_EQ(PairsOf("old,new\na,b", "inputs: 'old'"), "old>new|a>b|");
  EXPECT_THAT(PairsOf("a b\nc"), HasSubstr("line 2"));
  EXPECT_THAT(PairsOf("a b\na c"), HasSubstr("\"b\" on line 1"));
  EXPECT_THAT(PairsOf("# nothing"), HasSubstr("no names"));
}

TEST(RenamePropertyTest, TheInverseUndoesARenameAndOnlyNamesDiffer) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Program original = RandomProgram(seed);
    const ProgramIndex index = IndexOf(original);
    absl::btree_set<std::string> names;
    for (const ValueNode& value : index.values()) names.emplace(value.name);
    std::vector<std::string> shuffled(names.begin(), names.end());
    std::ranges::shuffle(shuffled, std::mt19937_64(seed));
    std::vector<NamePair> forth;
    std::vector<NamePair> back;
    for (const std::string& name : names) {
      forth.push_back({name, shuffled[forth.size()]});
      back.push_back({forth.back().to, name});
    }

    Program program = original;
    ASSERT_OK(RenameBy(forth, program)) << seed;
    Findings differences;
    Program before = original;
    Program after = program;
    ASSERT_OK(DiffPrograms(before, after, {.ignore_names = true}, differences));
    ASSERT_THAT(LinesOf(differences), IsEmpty()) << seed;
    ASSERT_OK(RenameBy(back, program)) << seed;
    ASSERT_EQ(program.SerializeAsString(), original.SerializeAsString()) << seed;
  }
}

}  // namespace
}  // namespace preflight
