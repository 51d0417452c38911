#include "lib/memory/in_place.h"

#include <algorithm>
#include <utility>

#include "lib/program/value.h"

namespace preflight {
namespace {

class Reuser {
 public:
  Reuser(const ProgramIndex& index, const DimSizes& sizes, std::vector<Storage>& storages)
      : index_(index),
        sizes_(sizes),
        storages_(storages),
        storage_of_(index.values().size(), kNone),
        is_lent_(storages.size()),
        is_view_(index.values().size()) {
    for (int id = 0; id < std::ssize(storages); ++id) {
      is_lent_[id] = storages[id].persistent;
      for (const ValueId member : storages[id].members) {
        storage_of_[member] = id;
        const ValueNode& value = index.values()[member];
        if (value.is_input && (value.block == kOutermost || !IsCall(value.block))) is_lent_[id] = true;
      }
    }
    // An ONNX view keeps the order of the elements. Another framework's may be a transpose.
    const bool views_keep_order = !index.program().opsets().empty();
    for (const Mention& mention : index.mentions()) {
      const Result* result = mention.result();
      if (result == nullptr || result->alias_of().empty() || views_keep_order) continue;
      if (result->view() || is_view_[index.Find(mention.block, result->alias_of())]) is_view_[mention.value] = true;
    }
  }

  void Visit(OpId op, int64_t step) {
    for (const Mention& written : index_.OwnMentions(op)) {
      if (written.result() == nullptr || !written.result()->alias_of().empty()) continue;
      const int result = storage_of_[written.value];
      if (is_lent_[result] || storages_[result].lifetime.lower != step || !storages_[result].size) continue;
      for (const Mention& read : index_.OwnMentions(op)) {
        if (!MayOverwrite(op, step, read, written.value)) continue;
        Merge(result, storage_of_[read.value]);
        break;
      }
    }
  }

 private:
  bool IsCall(BlockId block) const { return index_.ops()[index_.blocks()[block].owner].op->control() == Op::CALL; }
  const Value& Facts(ValueId value) const { return *index_.values()[value].facts; }

  bool Fills(ValueId value, int64_t size) const {
    return storages_[storage_of_[value]].size.value_or(-1) == size &&
           SizeInBytes(Facts(value), sizes_).value_or(std::nullopt).value_or(-1) == size;
  }

  bool MayOverwrite(OpId op, int64_t step, const Mention& read, ValueId result) const {
    const int storage = storage_of_[read.value];
    if (read.operand() == nullptr || !read.operand()->reusable() || storage == kNone) return false;
    if (is_lent_[storage] || is_view_[read.value] || storages_[storage].lifetime.upper != step + 1) return false;
    const int64_t size = *storages_[storage_of_[result]].size;
    if (!Fills(read.value, size) || !Fills(result, size) ||
        BitsPerElement(Facts(read.value).dtype()) != BitsPerElement(Facts(result).dtype())) {
      return false;
    }
    // The op must not see the storage in any other way. Nor may the program, whose outputs are read at its last step.
    const auto objects = [&](const Mention& other) {
      if (storage_of_[other.value] != storage || (!other.reads() && !other.writes())) return false;
      const Operand* operand = other.operand();
      return operand == nullptr || !(operand->shape_only() || (operand->reusable() && other.value == read.value));
    };
    const bool is_last = op == index_.blocks()[kOutermost].ops.back();
    return std::ranges::none_of(index_.OwnMentions(op), objects) &&
           (!is_last || std::ranges::none_of(index_.BlockMentions(kOutermost), objects));
  }

  void Merge(int later, int earlier) {
    const Storage from = std::exchange(storages_[later], {});
    Storage& into = storages_[earlier];
    for (const ValueId member : from.members) storage_of_[member] = earlier;
    into.members.insert(into.members.end(), from.members.begin(), from.members.end());
    into.gaps.insert(into.gaps.end(), from.gaps.begin(), from.gaps.end());
    into.lifetime.upper = from.lifetime.upper;
  }

  const ProgramIndex& index_;
  const DimSizes& sizes_;
  std::vector<Storage>& storages_;
  std::vector<int> storage_of_;  // By value.
  std::vector<bool> is_lent_;    // By storage: it is the caller's, a loop's, or state.
  std::vector<bool> is_view_;    // By value: its elements may lie in another order than a result's would.
};

}  // namespace

void ReuseOperands(const ProgramIndex& index, const Timeline& timeline, const DimSizes& sizes,
                   std::vector<Storage>& storages) {
  // A read on another stream may still be running at the op.
  if (timeline.has_streams()) return;
  Reuser reuser(index, sizes, storages);
  for (OpId op = 0; op < std::ssize(index.ops()); ++op) {
    if (index.ops()[op].blocks.empty()) reuser.Visit(op, timeline.OfOp(op).first);
  }
  std::erase_if(storages, [](const Storage& storage) { return storage.members.empty(); });
}

}  // namespace preflight
