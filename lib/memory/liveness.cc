#include "lib/memory/liveness.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/memory/sharing.h"
#include "lib/program/edit.h"
#include "lib/program/value.h"

namespace preflight {
namespace {

struct Lifetime {
  int64_t lower = std::numeric_limits<int64_t>::max();
  int64_t upper = 0;

  bool used() const { return upper > 0; }
};

class Lifetimes {
 public:
  Lifetimes(const ProgramIndex& index, const Timeline& timeline, const Sharing& sharing, FreePolicy policy)
      : index_(index), timeline_(timeline), sharing_(sharing), lifetimes_(index.values().size()) {
    for (BlockId block = 0; block < std::ssize(index.blocks()); ++block) AddBlock(block);
    for (OpId op = 0; op < std::ssize(index.ops()); ++op) AddOp(op);
    if (policy == FreePolicy::kEager) AddFrees();
  }

  const Lifetime& Of(ValueId value) const { return lifetimes_[sharing_.BufferOf(value)]; }

 private:
  // The value's buffer holds its content at `step`, which is in `block`.
  void Use(ValueId value, BlockId block, int64_t step) {
    Lifetime& lifetime = lifetimes_[sharing_.BufferOf(value)];
    lifetime.lower = std::min(lifetime.lower, step);
    lifetime.upper = std::max(lifetime.upper, timeline_.SafeAfter(step));
    // The next iteration needs again what a loop takes from outside. With streams, two iterations may also overlap.
    for (; block != kOutermost; block = index_.blocks()[block].parent) {
      const OpId owner = index_.blocks()[block].owner;
      const Op::Control control = index_.ops()[owner].op->control();
      if (control == Op::BRANCH || control == Op::CALL) continue;
      if (!sharing_.Outlives(value, index_.ops()[owner].blocks[0]) && !timeline_.has_streams()) break;
      lifetime.lower = std::min(lifetime.lower, timeline_.OfOp(owner).first);
      lifetime.upper = std::max(lifetime.upper, timeline_.OfOp(owner).last + 1);
    }
  }

  void AddBlock(BlockId id) {
    const BlockNode& block = index_.blocks()[id];
    const Op::Control control =
        block.owner == kNone ? Op::CONTROL_UNSPECIFIED : index_.ops()[block.owner].op->control();
    const bool is_loop = block.owner != kNone && control != Op::BRANCH && control != Op::CALL;
    for (const ValueId value : block.values) {
      if (IsPersistent(*index_.values()[value].facts)) lifetimes_[sharing_.BufferOf(value)] = {0, timeline_.size()};
      if (!index_.values()[value].is_input || control == Op::CALL) continue;
      Use(value, id, is_loop ? timeline_.OfOp(block.owner).first : timeline_.OfBlock(id).first);
      // The inputs of the next iteration are written while the outputs of this one still live.
      if (is_loop) Use(value, id, timeline_.OfOp(block.owner).last);
    }
    for (const Mention& mention : index_.BlockMentions(id)) {
      if (mention.reads())
        Use(mention.value, id, is_loop ? timeline_.OfOp(block.owner).last : timeline_.OfBlock(id).last);
    }
  }

  void AddOp(OpId id) {
    const OpNode& node = index_.ops()[id];
    const Timeline::Steps steps = timeline_.OfOp(id);
    for (const Mention& mention : index_.OwnMentions(id)) {
      const Operand* operand = mention.operand();
      // A call's body reads what it needs of the operands.
      const bool needs_data =
          operand == nullptr || operand->overwritten() || (!operand->shape_only() && node.op->control() != Op::CALL);
      if (mention.reads() && needs_data) {
        Use(mention.value, node.block, steps.first);
        Use(mention.value, node.block, steps.last);
      }
      if (!mention.writes()) continue;
      // A loop may fill its results bit by bit. A branch has them when an arm ends.
      const bool written_at_end =
          !node.blocks.empty() && (node.op->control() == Op::BRANCH || node.op->control() == Op::CALL);
      Use(mention.value, node.block, written_at_end ? timeline_.OfBlock(node.blocks[0]).last : steps.first);
      Use(mention.value, node.block, steps.last);
    }
  }

  // A value that is not freed after its last write lives to the end of its block.
  void AddFrees() {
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

  const ProgramIndex& index_;
  const Timeline& timeline_;
  const Sharing& sharing_;
  std::vector<Lifetime> lifetimes_;  // By buffer.
};

// A buffer is as large as the largest of the values that own it.
absl::Status SetSize(absl::Span<const ValueId> members, const ProgramIndex& index, const Sharing& sharing,
                     const DimSizes& sizes, Buffer& buffer, Symbols& unbound) {
  std::optional<int64_t> largest = 0;
  for (const ValueId member : members) {
    if (sharing.Borrows(member) && !sharing.Borrows(members[0])) break;
    const ValueNode& value = index.values()[member];
    const absl::StatusOr<std::optional<int64_t>> size = SizeInBytes(*value.facts, sizes, &unbound);
    if (!size.ok()) return At("value " + Quoted(value.name), size.status());
    largest = largest && *size ? std::max(largest, *size) : std::nullopt;
  }
  if (largest) buffer.set_size(*largest);
  return absl::OkStatus();
}

}  // namespace

absl::Status FindBuffers(const ProgramIndex& index, const Timeline& timeline, FreePolicy policy, const DimSizes& sizes,
                         MemoryPlan& plan, Symbols& unbound) {
  const Sharing sharing(index);
  const Lifetimes lifetimes(index, timeline, sharing, policy);
  std::vector<ValueId> values(index.values().size());
  std::iota(values.begin(), values.end(), 0);
  std::erase_if(values, [&](ValueId value) { return !lifetimes.Of(value).used(); });
  // The members of a buffer come together, with its owners first.
  std::ranges::stable_sort(values, {}, [&](ValueId value) {
    return std::tuple(lifetimes.Of(value).lower, sharing.BufferOf(value), sharing.Borrows(value));
  });

  FreshNames ids;
  for (auto first = values.begin(); first != values.end();) {
    const auto end = std::find_if(first, values.end(),
                                  [&](ValueId value) { return sharing.BufferOf(value) != sharing.BufferOf(*first); });
    const absl::Span<const ValueId> members(&*first, end - first);
    Buffer& buffer = *plan.add_buffers();
    buffer.set_id(ids.Make(index.values()[*first].name, "#"));
    buffer.set_lower(lifetimes.Of(*first).lower);
    buffer.set_upper(lifetimes.Of(*first).upper);
    buffer.set_persistent(sharing.Outlives(*first, kOutermost));
    for (const ValueId alias : members.subspan(1)) buffer.add_aliases(index.values()[alias].name);
    RETURN_IF_ERROR(SetSize(members, index, sharing, sizes, buffer, unbound));
    first = end;
  }
  return absl::OkStatus();
}

}  // namespace preflight
