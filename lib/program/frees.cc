#include "lib/program/frees.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "lib/base/wording.h"

namespace preflight {
namespace {

struct Fault {
  OpId freed_by = kNone;
  OpId reader = kNone;  // kNone for a block that returns the value.
  BlockId block = kNone;
};

class FreeChecker {
 public:
  explicit FreeChecker(const ProgramIndex& index) : index_(index), freed_by_(index.values().size(), kNone) {}

  absl::btree_map<ValueId, Fault> Check() && {
    VisitBlock(kOutermost);
    return std::move(faults_);
  }

 private:
  using Changes = std::vector<std::pair<ValueId, OpId>>;

  void Set(ValueId value, OpId freed_by) {
    if (freed_by_[value] != freed_by) undo_.emplace_back(value, std::exchange(freed_by_[value], freed_by));
  }

  void Read(absl::Span<const Mention> mentions, OpId reader) {
    for (const Mention& mention : mentions) {
      if (!mention.reads() || freed_by_[mention.value] == kNone) continue;
      const Operand* operand = mention.operand();
      if (operand != nullptr && operand->shape_only() && !operand->overwritten()) continue;
      faults_.try_emplace(mention.value, Fault{freed_by_[mention.value], reader, mention.block});
    }
  }

  void VisitBlock(BlockId block) {
    // Each run of a block has values of its own.
    for (const ValueId value : index_.blocks()[block].values) Set(value, kNone);
    for (const OpId op : index_.blocks()[block].ops) {
      Read(index_.OwnMentions(op), op);
      VisitBlocksOf(index_.ops()[op]);
      for (const Mention& mention : index_.OwnMentions(op)) {
        if (mention.writes()) Set(mention.value, kNone);
      }
      for (const Mention& mention : index_.OwnMentions(op)) {
        if (mention.frees()) Set(mention.value, op);
      }
    }
    Read(index_.BlockMentions(block), kNone);
  }

  // What the blocks leave freed. The state is put back, since they may not run.
  Changes Try(absl::Span<const BlockId> blocks) {
    const size_t start = undo_.size();
    for (const BlockId block : blocks) VisitBlock(block);
    Changes freed;
    for (const auto& [value, was] : absl::MakeSpan(undo_).subspan(start)) {
      if (freed_by_[value] != kNone) freed.emplace_back(value, freed_by_[value]);
    }
    for (; undo_.size() > start; undo_.pop_back()) freed_by_[undo_.back().first] = undo_.back().second;
    return freed;
  }

  void Apply(const Changes& freed) {
    for (const auto& [value, op] : freed) Set(value, op);
  }

  void VisitBlocksOf(const OpNode& node) {
    if (node.blocks.empty()) return;
    if (node.op->control() == Op::CALL) return VisitBlock(node.blocks[0]);
    if (node.op->control() == Op::BRANCH) {
      Changes freed;
      for (const BlockId arm : node.blocks) std::ranges::copy(Try({arm}), std::back_inserter(freed));
      return Apply(freed);
    }
    // The second iteration starts with what the first has freed.
    const Changes freed = Try(node.blocks);
    Apply(freed);
    if (!freed.empty() && repeated_.insert(&node).second) Try(node.blocks);
  }

  const ProgramIndex& index_;
  std::vector<OpId> freed_by_;
  Changes undo_;
  absl::flat_hash_set<const OpNode*> repeated_;  // Once is enough, and keeps nested loops from taking exponential time.
  absl::btree_map<ValueId, Fault> faults_;
};

}  // namespace

void CheckFrees(const ProgramIndex& index, Findings& findings) {
  constexpr int64_t kMostListed = 20;
  if (std::ranges::none_of(index.mentions(), &Mention::frees)) return;
  const absl::btree_map<ValueId, Fault> faults = FreeChecker(index).Check();
  int64_t listed = 0;
  for (const auto& [value, fault] : faults) {
    if (listed++ == kMostListed) {
      findings.Error("read-after-free", "and ", Count(std::ssize(faults) - kMostListed, "more value"));
      return;
    }
    findings.Error("read-after-free",
                   fault.reader == kNone ? index.DescribeBlock(fault.block) + " returns "
                                         : index.DescribeOp(fault.reader) + " reads the data of ",
                   Quoted(index.values()[value].name), ", which was freed after ", index.DescribeOp(fault.freed_by));
  }
}

}  // namespace preflight
