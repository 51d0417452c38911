#include "lib/memory/lifetimes.h"

#include <algorithm>

#include "lib/memory/arm_gaps.h"
#include "lib/memory/carried.h"
#include "lib/program/value.h"

namespace preflight {
namespace {

bool IsLoop(const Op& op) { return !op.blocks().empty() && op.control() != Op::BRANCH && op.control() != Op::CALL; }

}  // namespace

Lifetimes::Lifetimes(const ProgramIndex& index, const Timeline& timeline, const Sharing& sharing, FreePolicy policy)
    : index_(index), timeline_(timeline), sharing_(sharing), lifetimes_(index.values().size()) {
  const auto has_arms = [](const OpNode& node) { return node.op->control() == Op::BRANCH && node.blocks.size() > 1; };
  may_have_gaps_ = !timeline.has_streams() && std::ranges::any_of(index.ops(), has_arms);
  for (BlockId block = 0; block < std::ssize(index.blocks()); ++block) AddBlock(block);
  for (OpId op = 0; op < std::ssize(index.ops()); ++op) AddOp(op);
  if (policy == FreePolicy::kEager) AddFrees();
  for (auto& [buffer, steps] : uses_) std::ranges::sort(steps);
}

std::vector<Lifetime> Lifetimes::GapsOf(ValueId value) const {
  const auto uses = uses_.find(sharing_.BufferOf(value));
  if (uses == uses_.end() || sharing_.Outlives(value, kOutermost)) return {};
  return FindArmGaps(index_, timeline_, uses->second);
}

void Lifetimes::Extend(ValueId value, int64_t step) {
  const ValueId buffer = sharing_.BufferOf(value);
  lifetimes_[buffer] = {std::min(lifetimes_[buffer].lower, step), std::max(lifetimes_[buffer].upper, step + 1)};
  if (may_have_gaps_) uses_[buffer].push_back(step);
}

// The value's buffer holds its content at `step`, which is in `block`.
void Lifetimes::Use(ValueId value, BlockId block, int64_t step) {
  Extend(value, step);
  if (timeline_.has_streams()) Extend(value, timeline_.SafeAfter(step) - 1);
  // The next iteration needs again what a loop takes from outside. With streams, two iterations may also overlap.
  for (; block != kOutermost; block = index_.blocks()[block].parent) {
    const OpId owner = index_.blocks()[block].owner;
    if (!IsLoop(*index_.ops()[owner].op)) continue;
    if (!sharing_.Outlives(value, index_.ops()[owner].blocks[0]) && !timeline_.has_streams()) break;
    Extend(value, timeline_.OfOp(owner).first);
    Extend(value, timeline_.OfOp(owner).last);
  }
}

void Lifetimes::AddBlock(BlockId id) {
  const BlockNode& block = index_.blocks()[id];
  const bool is_loop = block.owner != kNone && IsLoop(*index_.ops()[block.owner].op);
  const bool is_call = block.owner != kNone && index_.ops()[block.owner].op->control() == Op::CALL;
  for (const ValueId value : block.values) {
    if (IsPersistent(*index_.values()[value].facts)) lifetimes_[sharing_.BufferOf(value)] = {0, timeline_.size()};
    if (!index_.values()[value].is_input || is_call) continue;
    Use(value, id, is_loop ? timeline_.OfOp(block.owner).first : timeline_.OfBlock(id).first);
    // The inputs of the next iteration are written while the outputs of this one still live.
    if (is_loop) Use(value, id, timeline_.OfOp(block.owner).last);
  }
  for (const Mention& mention : index_.BlockMentions(id)) {
    if (mention.reads())
      Use(mention.value, id, is_loop ? timeline_.OfOp(block.owner).last : timeline_.OfBlock(id).last);
  }
}

void Lifetimes::AddOp(OpId id) {
  const OpNode& node = index_.ops()[id];
  const Timeline::Steps steps = timeline_.OfOp(id);
  const std::vector<Carried> carried = CarriedBy(*node.op);
  for (const Mention& mention : index_.OwnMentions(id)) {
    const Operand* operand = mention.operand();
    // A call's body reads what it needs of the operands.
    const bool needs_data =
        operand == nullptr || operand->overwritten() || (!operand->shape_only() && node.op->control() != Op::CALL);
    if (mention.reads() && needs_data) {
      Use(mention.value, node.block, steps.first);
      const bool on_entry_only =
          operand != nullptr && !operand->overwritten() && std::ranges::count(carried, operand, &Carried::first) > 0;
      if (!on_entry_only) Use(mention.value, node.block, steps.last);
    }
    if (!mention.writes()) continue;
    // A loop may fill its results bit by bit. A branch has them when an arm ends.
    const bool written_at_end = !node.blocks.empty() && !IsLoop(*node.op);
    Use(mention.value, node.block, written_at_end ? timeline_.OfBlock(node.blocks[0]).last : steps.first);
    Use(mention.value, node.block, steps.last);
  }
}

// A value that is not freed after its last write lives to the end of its block.
void Lifetimes::AddFrees() {
  std::vector<bool> freed(index_.values().size());
  for (OpId op = 0; op < std::ssize(index_.ops()); ++op) {
    for (const Mention& mention : index_.OwnMentions(op)) {
      if (!mention.frees() || !Of(mention.value).used()) continue;
      Use(mention.value, mention.block, timeline_.OfOp(op).last);
      if (op >= index_.values()[mention.value].last_writer) freed[mention.value] = true;
    }
  }
  for (ValueId value = 0; value < std::ssize(freed); ++value) {
    const BlockId block = index_.values()[value].block;
    if (!freed[value] && Of(value).used()) Use(value, block, timeline_.OfBlock(block).last);
  }
}

}  // namespace preflight
