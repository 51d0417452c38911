#include <span>

#include "lib/memory/planner.h"
#include "lib/program/edit.h"
#include "lib/testing/random_program.h"
#include "lib/testing/testing.h"

namespace preflight {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class LivenessTest : public ::testing::Test {
 protected:
  // A value that the text does not declare has 100 bytes.
  void Plan(std::string_view text) {
    Program& program = *job.mutable_program() = ParseProgram(text);
    DeclareAllValues(IndexOf(program), program);
    ForEachBlock(program, [](Program& block) {
      for (Value& value : *block.mutable_values()) {
        if (value.shape().empty() && value.size_bytes().empty()) value.set_size_bytes("100");
      }
    });
    ASSERT_OK(PlanMemory(options, job, findings));
  }

  const MemoryPlan& plan() const { return job.memory_plan(); }

  const Buffer& BufferOf(std::string_view id) const {
    const auto found = std::ranges::find(plan().buffers(), id, &Buffer::id);
    if (found == plan().buffers().end()) throw std::out_of_range(std::string(id));
    return *found;
  }

  std::string Life(std::string_view id) const { return absl::StrCat(BufferOf(id).lower(), "-", BufferOf(id).upper()); }

  bool AliveTogether(std::string_view a, std::string_view b) const {
    return BufferOf(a).lower() < BufferOf(b).upper() && BufferOf(b).lower() < BufferOf(a).upper();
  }

  PlanOptions options = {.alignment = 1};
  Job job;
  Findings findings;
};

// tflite-micro#1575 is the result that nobody reads.
TEST_F(LivenessTest, CountsInputsOutputsWeightsAndUnreadResults) {
  Plan(R"(
    inputs: ["x", "idle"] outputs: "a" values { name: "w" parameter {} size_bytes: "1000" }
    a = F(x, w)
    b, unread = F(a)
    c = F(b))");
  EXPECT_EQ(Life("x"), "0-1");
  EXPECT_EQ(Life("idle"), "0-1");
  EXPECT_EQ(Life("w"), "0-3");
  EXPECT_EQ(Life("a"), "0-3");
  EXPECT_EQ(Life("unread"), "1-2");
  EXPECT_EQ(plan().peak_live_bytes(), 1300);
  EXPECT_EQ(plan().persistent_bytes(), 1000);
}

TEST_F(LivenessTest, AProgramWithoutOpsHasOneStep) {
  Plan("values { name: 'w' parameter {} } outputs: 'w'");
  EXPECT_EQ(Life("w"), "0-1");
  Plan("");
  EXPECT_EQ(plan().status(), OPTIMAL);
  EXPECT_TRUE(plan().has_arena_bytes());
}

// Paddle#70349.
TEST_F(LivenessTest, AShapeOnlyReadKeepsNoDataAlive) {
  Plan("inputs: ['a', 'b']\n c = Add(a, b)\n d = F(c)\n s = Shape(shape(a))");
  EXPECT_EQ(Life("a"), "0-1");
}

// pytorch#192578 is the op that works in place.
TEST_F(LivenessTest, AliasesAndSecondWritesShareOneBuffer) {
  Plan(R"(
    values { name: "v" size_bytes: "9999" }
    values { name: "embed" parameter {} } values { name: "head" alias_of: "embed" }
    a = Make()
    a = Relu_(a)
    v@a = Expand(a)
    y = F(v, head))");
  EXPECT_EQ(plan().buffers_size(), 3);
  EXPECT_EQ(Life("a"), "0-4");
  EXPECT_EQ(BufferOf("a").size(), 100);
  EXPECT_THAT(BufferOf("a").aliases(), ElementsAre("v"));
}

// Paddle#58874.
TEST_F(LivenessTest, AReadTwoBlocksDeepCounts) {
  Plan(R"(
    a = Make()
    = If() { control: BRANCH blocks {
      = If() { control: BRANCH blocks {
        t = F(a)
      } }
    } })");
  EXPECT_TRUE(AliveTogether("a", "t"));
}

// PTOAS#913.
TEST_F(LivenessTest, WhatALoopCapturesOrCarriesLivesThroughIt) {
  Plan(R"(
    k = Make()
    y = Loop() { control: LOOP blocks { inputs: "old" outputs: "new"
      s = F(k, old)
      t = F(s)
      u = F(t)
      new = F(u)
    } })");
  EXPECT_TRUE(AliveTogether("k", "new"));
  EXPECT_TRUE(AliveTogether("old", "new"));
  EXPECT_FALSE(AliveTogether("s", "u"));
}

TEST_F(LivenessTest, OnlyOneArmRunsAndItWritesStraightIntoTheResult) {
  Plan(R"(
    inputs: "x" outputs: "y"
    y = If() { control: BRANCH blocks { outputs: "r" values { name: "t" size_bytes: "5000" }
      t = F(x)
      r = F(t)
    } blocks { outputs: "r" values { name: "t" size_bytes: "4000" } values { name: "r" size_bytes: "300" }
      t = F(x)
      r = F(t)
    } })");
  EXPECT_FALSE(AliveTogether("t", "t#2"));
  EXPECT_EQ(BufferOf("r").size(), 300);
  EXPECT_THAT(BufferOf("r").aliases(), Contains("y"));
  EXPECT_EQ(plan().peak_live_bytes(), 5400);
}

TEST_F(LivenessTest, ACallCountsItsTemporariesAndCopiesNothing) {
  Plan(R"(
    inputs: "t" outputs: "z"
    y = G(t)
    z = G(y)
    functions { type: "G" body { inputs: "in" outputs: "out" values { name: "t" size_bytes: "5000" }
      t = F(in)
      out = F(t)
    } })");
  EXPECT_EQ(plan().buffers_size(), 5);
  EXPECT_EQ(plan().peak_live_bytes(), 5100);
}

TEST_F(LivenessTest, EagerBuffersDieWhereTheyAreFreed) {
  constexpr std::string_view kText = "eager: true\n a = Make()\n b = F(a)\n c = F(b) { frees: 'a' }\n d = F(c)";
  Plan(kText);
  EXPECT_EQ(Life("a"), "0-3");
  EXPECT_EQ(Life("b"), "1-4");
  options.free = FreePolicy::kLastUse;
  Plan(kText);
  EXPECT_EQ(Life("a"), "0-2");
}

// pytorch#178549.
TEST_F(LivenessTest, ReuseAcrossStreamsNeedsAWait) {
  const std::string start = "a = Make() { stream: 's1' }\n = Read(a) { stream: 's1' }\n";
  Plan(start + "b = Make() { stream: 's2' }");
  EXPECT_TRUE(AliveTogether("a", "b"));
  Plan(start + "b = Make() { stream: 's2' waits_for: 's1' }");
  EXPECT_FALSE(AliveTogether("a", "b"));
  Plan(start + "= Wait() { waits_for: 's1' }\n b = Make() { stream: 's2' waits_for: '' }");
  EXPECT_FALSE(AliveTogether("a", "b"));
}

// onnxruntime#23739.
TEST_F(LivenessTest, AnUnknownSizeIsNamedAndNeverZero) {
  constexpr std::string_view kText = "inputs: 'x' values { name: 'x' dtype: INT8 shape: '[n, ?]' }\n y = F(x)";
  Plan(kText);
  EXPECT_EQ(plan().status(), UNKNOWN);
  EXPECT_FALSE(plan().has_peak_live_bytes() || plan().has_arena_bytes() || BufferOf("x").has_size());
  EXPECT_THAT(LinesOf(findings), ElementsAre(HasSubstr("no size is known for \"x\"; give \"n\"")));
  options.budget = 99;
  Plan(kText);
  EXPECT_EQ(plan().status(), INFEASIBLE);
  options = {.shapes = {{"x", {5, 6}}}};
  Plan(kText);
  EXPECT_EQ(BufferOf("x").size(), 30);
}

// Runs a program on an arena that remembers whose content each byte has.
class Interpreter {
 public:
  Interpreter(const ProgramIndex& index, const MemoryPlan& plan, uint64_t choices)
      : index_(index), owner_(plan.arena_bytes()), choices_(choices) {
    for (const Buffer& buffer : plan.buffers()) {
      buffers_[buffer.id()] = &buffer;
      for (const std::string& alias : buffer.aliases()) buffers_[alias] = &buffer;
    }
    for (ValueId value = 0; value < std::ssize(index.values()); ++value) {
      if (index.values()[value].facts->has_parameter()) Write(value);
    }
  }

  void Run(BlockId block) {
    for (const std::string& input : index_.blocks()[block].program->inputs()) Write(index_.Find(block, input));
    for (const OpId op : index_.blocks()[block].ops) {
      const OpNode& node = index_.ops()[op];
      Read(index_.OwnMentions(op));
      if (node.op->control() == Op::BRANCH) Run(node.blocks[(choices_ >> (op % 16)) % node.blocks.size()]);
      for (size_t i = 0; node.op->control() == Op::LOOP && i < 2 * node.blocks.size(); ++i)
        Run(node.blocks[i % node.blocks.size()]);
      for (const Mention& mention : index_.OwnMentions(op)) {
        if (mention.writes()) Write(mention.value);
      }
      // A result must not have landed on an operand.
      Read(index_.OwnMentions(op));
    }
    Read(index_.BlockMentions(block));
  }

 private:
  std::span<const Buffer*> Bytes(const Buffer& buffer) {
    return std::span(owner_).subspan(buffer.offset(), buffer.size());
  }

  void Write(ValueId value) {
    const Buffer* buffer = buffers_.at(index_.values()[value].name);
    std::ranges::fill(Bytes(*buffer), buffer);
  }

  void Read(absl::Span<const Mention> mentions) {
    for (const Mention& mention : mentions) {
      if (!mention.reads() || (mention.operand() != nullptr && mention.operand()->shape_only())) continue;
      const Buffer* buffer = buffers_.at(index_.values()[mention.value].name);
      EXPECT_EQ(std::ranges::count(Bytes(*buffer), buffer), buffer->size()) << buffer->id() << " was overwritten";
    }
  }

  const ProgramIndex& index_;
  absl::flat_hash_map<std::string_view, const Buffer*> buffers_;
  std::vector<const Buffer*> owner_;
  uint64_t choices_;
};

TEST(LivenessPropertyTest, NoRunOfAProgramReadsAnOverwrittenByte) {
  for (uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Job job;
    Program& program = *job.mutable_program() = RandomProgram(seed);
    const ProgramIndex unnamed = IndexOf(program);
    for (const Mention& mention : unnamed.mentions()) Respell(mention.place, absl::StrCat("v", mention.value));
    Findings findings;
    ASSERT_OK(PlanMemory({.alignment = 1, .limits = {.effort = 0.05}}, job, findings));
    const ProgramIndex index = IndexOf(program);
    for (const uint64_t choices : {0, 0x5555, 0xFFFF}) Interpreter(index, job.memory_plan(), choices).Run(kOutermost);
  }
}

}  // namespace
}  // namespace preflight
