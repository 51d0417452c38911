#include "lib/program/diff.h"

#include <random>

#include "lib/program/alignment.h"
#include "lib/testing/random_program.h"
#include "lib/testing/testing.h"

namespace preflight {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

std::vector<std::string> Diff(Program a, Program b, bool ignore_names) {
  Findings findings;
  EXPECT_EQ(MessageOf(DiffPrograms(a, b, {.ignore_names = ignore_names}, findings)), "");
  return LinesOf(findings);
}

std::vector<std::string> Diff(std::string_view a, std::string_view b, bool ignore_names = false) {
  return Diff(ParseProgram(a), ParseProgram(b), ignore_names);
}

TEST(DiffTest, TheOrderOfValuesAndAttributesMeansNothing) {
  EXPECT_THAT(
      Diff("values { name: 'a' } values { name: 'b' }\n y = F() { attributes { name: 'p' } attributes { name: 'q' } }",
           "values { name: 'y' } values { name: 'b' } values { name: 'a' }\n y = F() { attributes { name: 'q' } "
           "attributes { name: 'p' } }"),
      IsEmpty());
}

TEST(DiffTest, SaysWhatDiffersInTheUsersTerms) {
  EXPECT_THAT(
      Diff("values { name: 'w' parameter { need_clip: false } }", "values { name: 'w' parameter {} }"),
      ElementsAre(
          "fact-differs: value \"w\": need_clip is false in A but absent in B; the parameter has lost this fact"));
  EXPECT_THAT(Diff("values { name: 'w' dtype: INT8 shape: '[2]' }", "values { name: 'w' dtype: INT8 shape: '[n]' }"),
              ElementsAre("type-differs: value \"w\": the type is int8[2] in A but int8[n] in B"));
  EXPECT_THAT(Diff("y = F() { attributes { name: 'axis' int_value: 0 } }",
                   "y = F() { attributes { name: 'axis' int_value: 1 } }"),
              ElementsAre("attribute-differs: op F (writing \"y\"): attribute \"axis\" is 0 in A but 1 in B"));
  EXPECT_THAT(Diff("inputs: 'x'\n y = F(shape(x))", "inputs: 'x'\n y = F(x)"),
              ElementsAre(HasSubstr("operand 0: shape_only is true in A but absent in B")));
  EXPECT_THAT(Diff("inputs: ['a', 'b']", "inputs: ['b', 'a']"),
              ElementsAre(HasSubstr("input 0 is \"a\" in A but \"b\" in B")));
  EXPECT_THAT(Diff("a = F()\n b = G()", "b = G()\n a = F()"), ElementsAre(HasSubstr("but after it in B")));
}

TEST(DiffTest, AnInsertedOpDoesNotShiftAllThatFollows) {
  EXPECT_THAT(Diff("inputs: 'x'\n a = F(x)\n b = G(a)\n c = H(b)\n d = F(c)",
                   "inputs: 'p'\n q = F(p)\n new = Relu(q)\n r = G(new)\n s = H(r)\n t = F(s)", /*ignore_names=*/true),
              ElementsAre(HasSubstr("operand 0 is \"a\" in A but \"new\" in B"),
                          "op-added: op Relu (writing \"new\") is only in B"));
}

TEST(DiffTest, IgnoringNamesStillSeesWiringWeightsAndCaptures) {
  EXPECT_THAT(Diff("inputs: ['a', 'b']\n y = Sub(a, b)", "inputs: ['p', 'q']\n y = Sub(q, p)", true), Not(IsEmpty()));
  EXPECT_THAT(Diff("inputs: ['a', 'b']\n y = Sub(a, b)", "inputs: ['a', 'b']\n y = Sub(a, a)", true), Not(IsEmpty()));
  EXPECT_THAT(Diff("values { name: 'w' data { checksum: '1' } }\n y = F(w)",
                   "values { name: 'v' data { checksum: '2' } }\n y = F(v)", true),
              ElementsAre(HasSubstr("data-differs: value \"w\"")));
  EXPECT_THAT(Diff("inputs: 'x'\n = Loop() { blocks { inputs: 'x' outputs: 'x' } }",
                   "inputs: 'x'\n = Loop() { blocks { inputs: 'i' outputs: 'x' } }", true),
              Contains(HasSubstr("output \"x\" of the block")));
}

TEST(DiffPropertyTest, AnyChangeOfAnOperandIsSeen) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Program original = RandomProgram(seed);
    if (original.ops().empty()) continue;
    Program changed = original;
    Operand& operand = *changed.mutable_ops(static_cast<int>(seed % original.ops_size()))->mutable_inputs(0);
    if (operand.value() == original.inputs(0) ||
        !original.ops(static_cast<int>(seed % original.ops_size())).outputs(0).alias_of().empty())
      continue;
    operand.set_value(original.inputs(0));
    ASSERT_THAT(Diff(original, changed, false), Not(IsEmpty())) << seed;
    ASSERT_THAT(Diff(original, changed, true), Not(IsEmpty())) << seed;
  }
}

TEST(AlignmentPropertyTest, PairsAsManyEqualsAsDynamicProgramming) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<size_t> a(random() % 12);
    std::vector<size_t> b(random() % 12);
    for (auto* sequence : {&a, &b}) std::ranges::generate(*sequence, [&] { return random() % 4; });
    std::vector longest(a.size() + 1, std::vector<int>(b.size() + 1));
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t j = 0; j < b.size(); ++j) {
        longest[i + 1][j + 1] = a[i] == b[j] ? longest[i][j] + 1 : std::max(longest[i][j + 1], longest[i + 1][j]);
      }
    }
    const auto equal = [&](const auto& pair) { return a.at(pair.first) == b.at(pair.second); };
    ASSERT_EQ(std::ranges::count_if(AlignSequences(a, b), equal), longest.back().back()) << seed;
  }
}

}  // namespace
}  // namespace preflight
