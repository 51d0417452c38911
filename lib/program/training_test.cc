#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/base/proto_text.h"
#include "lib/base/status.h"
#include "lib/program/diff.h"
#include "lib/program/forward.h"
#include "lib/program/frees.h"
#include "lib/program/name_rules.h"
#include "lib/program/roles.h"
#include "lib/testing/testing.h"

namespace preflight {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::vector<std::string> FaultsOf(const Program& program) {
  Findings findings;
  CheckFrees(IndexOf(program), findings);
  return LinesOf(findings);
}

std::vector<std::string> FaultsOf(std::string_view text) { return FaultsOf(ParseProgram(text)); }

absl::Status RenameBy(const std::string& match, const std::string& to, Program& program, bool merge = false) {
  const ProgramIndex index = IndexOf(program);
  Findings findings;
  ASSIGN_OR_RETURN(const NewNames names, ApplyNameRule({match, to}, index, findings));
  return Rename(names, merge, index, program);
}

std::vector<std::string> NamesOf(const Program& program) {
  std::vector<std::string> names;
  for (const Value& value : program.values()) names.push_back(value.name());
  return names;
}

TEST(FreesTest, OnlyAReadOfTheDataIsAFault) {
  const std::string start = "inputs: 'x'\n h = F(x)\n a = G(h) { frees: 'h' }\n";
  EXPECT_THAT(FaultsOf(start + "y = Late(h)"), ElementsAre(AllOf(HasSubstr("Late"), HasSubstr("\"h\""))));
  EXPECT_THAT(FaultsOf(start + "outputs: 'h'"), ElementsAre(HasSubstr("returns \"h\"")));
  EXPECT_THAT(FaultsOf(start + "y = Late(shape(h))"), IsEmpty());
  EXPECT_THAT(FaultsOf(start + "h = F(x)\n y = Late(h)"), IsEmpty());
}

TEST(FreesTest, ALoopSeesItsOwnFreesAndAnArmNotItsSiblings) {
  const std::string body = "blocks {\n t = F(x) { frees: 'x' }\n }";
  EXPECT_THAT(FaultsOf("inputs: 'x'\n = Loop() { control: LOOP " + body + "}"), ElementsAre(HasSubstr("\"x\"")));
  const std::string branch = "inputs: 'x'\n = If() { control: BRANCH " + body + body + "}\n";
  EXPECT_THAT(FaultsOf(branch), IsEmpty());
  EXPECT_THAT(FaultsOf(branch + "y = Late(x)"), ElementsAre(HasSubstr("Late")));
}

TEST(FreesTest, AMergedValueIsFreedAfterTheReadersOfBothNames) {
  for (const auto& [from, to] : {std::pair("^a$", "b"), std::pair("^b$", "a")}) {
    Program program = ParseProgram(R"(inputs: "x"
      a = F(x)
      b@a = Identity(a) { frees: "a" }
      g = AddGrad(shape(a))
      y = SquareGrad(b) { frees: "b" })");
    ASSERT_OK(RenameBy(from, to, program, /*merge=*/true));
    EXPECT_THAT(FaultsOf(program), IsEmpty());
    EXPECT_THAT(program.ops().rbegin()->frees(), ElementsAre(to));
  }
}

TEST(MergeTest, ACopyThatIsChangedLaterIsAnotherValue) {
  const std::string copy = "inputs: 'x'\n a = F(x)\n = Assign(a) { outputs { value: 'b' copy_of: 'a' } }\n";
  Program program = ParseProgram(copy + "y = Add(a, b)");
  ASSERT_OK(RenameBy("^b$", "a", program, /*merge=*/true));
  EXPECT_THAT(OpsOf(program), ElementsAre("a = F(x)", "y = Add(a, a)"));
  program = ParseProgram(copy + "= Scale() { inputs { value: 'b' overwritten: true } }\n y = Add(a, b)");
  EXPECT_THAT(RenameBy("^b$", "a", program, /*merge=*/true), FailsWith("\"b\""));
}

TEST(LinkedNamesTest, GradientsAndStateFollowTheirValue) {
  Program program = ParseProgram(R"(
    values { name: "w" parameter {} }
    values { name: "w@GRAD" gradient_of: "w" }
    values { name: "w@GRAD@RENAME@block0@1" gradient_of: "w" }
    values { name: "w@GRAD@GRAD" gradient_of: "w@GRAD" }
    values { name: "w_velocity_0" optimizer_state_of: "w" }
    values { name: "weight_moment" optimizer_state_of: "w" }
    values { name: "w_unrelated" })");
  ASSERT_OK(RenameBy("^w$", "v", program));
  EXPECT_THAT(NamesOf(program), ElementsAre("v", "v@GRAD", "v@GRAD@RENAME@block0@1", "v@GRAD@GRAD", "v_velocity_0",
                                            "weight_moment", "w_unrelated"));
  EXPECT_EQ(program.values(5).optimizer_state_of(), "v");
}

// A chain of layers with skips and a metric, alone and with its backward pass and optimizer. No op has a role.
struct Generated {
  Program forward;
  Program step;
};

Generated GenerateStep(uint64_t seed) {
  std::mt19937_64 random(seed);
  const int layers = 1 + static_cast<int>(random() % 8);
  std::string forward = "inputs: 'h0'\n";
  std::string backward = absl::StrFormat("h%1$d_grad = Ones(shape(h%1$d))\n", layers);
  std::string training = absl::StrFormat("values { name: 'h%1$d_grad' gradient_of: 'h%1$d' }\n", layers);
  std::string updates = "rate = Decay(step)\n";
  for (int i = layers; i > 0; --i) {
    absl::StrAppendFormat(&forward, "values { name: 'w%d' parameter { need_clip: %d } }\n", i, random() % 2);
    absl::StrAppendFormat(&training,
                          "values { name: 'w%1$d_grad' gradient_of: 'w%1$d' }\n"
                          "values { name: 'w%1$d_moment' optimizer_state_of: 'w%1$d' }\n",
                          i);
    absl::StrAppendFormat(&backward, "h%2$d_grad, w%1$d_grad = Grad(h%1$d_grad, %3$s)\n", i, i - 1,
                          random() % 2 == 0 ? absl::StrCat("h", i - 1) : absl::StrCat("shape(h", i - 1, ")"));
    absl::StrAppendFormat(&updates, "decay%1$d = Scale(w%1$d)\n", i);
    absl::StrAppendFormat(&updates, "w%1$d, w%1$d_moment = Update(w%1$d, w%1$d_grad, decay%1$d, rate)\n", i);
  }
  for (int i = 1; i <= layers; ++i) {
    absl::StrAppendFormat(&forward, "h%1$d = Layer(h%2$d, h%3$d, w%1$d)\n", i, i - 1, random() % i);
    if (random() % 3 == 0) absl::StrAppendFormat(&forward, "metric%1$d = Accuracy(h%1$d)\n", i);
  }
  return {
      ParseProgram(forward),
      ParseProgram(absl::StrCat(forward, training, "values { name: 'step' persistent: true }\n", backward, updates))};
}

TEST(TrainingPropertyTest, DataFlowAloneFindsTheForwardPass) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    auto [forward, step] = GenerateStep(seed);
    InferRoles(ForwardPass::kBehindInputs, IndexOf(step), step);
    ASSERT_OK(KeepForwardPass(IndexOf(step), step)) << seed;
    for (Op& op : *forward.mutable_ops()) op.set_role(Op::FORWARD);
    ASSERT_EQ(PrintText(step), PrintText(forward)) << seed;
  }
}

TEST(TrainingPropertyTest, RenamingTheParametersKeepsTheirLinksAndCanBeUndone) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Program original = GenerateStep(seed).step;
    Program program = original;
    ASSERT_OK(RenameBy(R"(^w(\d)$)", R"(layer.\1)", program)) << seed;
    for (const Value& value : program.values()) {
      ASSERT_FALSE(value.name().starts_with('w')) << seed;
      ASSERT_TRUE(value.name().starts_with(value.gradient_of() + value.optimizer_state_of())) << seed;
    }
    ASSERT_OK(RenameBy(R"(^layer\.(\d)$)", R"(w\1)", program)) << seed;
    ASSERT_EQ(PrintText(program), PrintText(original)) << seed;
  }
}

TEST(TrainingPropertyTest, ADiffNamesALostFactAndAChangedRead) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Program before = GenerateStep(seed).step;
    Program after = before;
    after.mutable_values(0)->mutable_parameter()->clear_need_clip();
    after.mutable_ops(0)->mutable_inputs(0)->set_shape_only(true);
    Findings findings;
    ASSERT_OK(DiffPrograms(before, after, {}, findings));
    ASSERT_THAT(LinesOf(findings), ::testing::UnorderedElementsAre(HasSubstr("need_clip"), HasSubstr("shape"))) << seed;
  }
}

}  // namespace
}  // namespace preflight
