#include "lib/program/edit.h"

#include <algorithm>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "lib/program/value.h"

namespace preflight {

void RemoveOps(Program& block, absl::FunctionRef<bool(const Op&)> should_remove) {
  absl::flat_hash_map<std::string, absl::btree_set<std::string>> pending_waits;
  Op* previous = nullptr;
  EraseIf(*block.mutable_ops(), [&](const Op& op) {
    if (should_remove(op)) {
      if (previous != nullptr) previous->mutable_frees()->MergeFrom(op.frees());
      if (!op.waits_for().empty()) pending_waits[op.stream()].insert(op.waits_for().begin(), op.waits_for().end());
      return true;
    }
    previous = &Editable(op, block);
    if (auto waits = pending_waits.extract(op.stream())) {
      for (const std::string& stream : op.waits_for()) waits.mapped().erase(stream);
      previous->mutable_waits_for()->Add(waits.mapped().begin(), waits.mapped().end());
    }
    return false;
  });
}

void DeclareAllValues(const ProgramIndex& index, Program& program) {
  for (const ValueNode& value : index.values()) {
    if (!value.declared()) Editable(*index.blocks()[value.block].program, program).add_values()->set_name(value.name);
  }
}

void SinkValues(const ProgramIndex& index, Program& program) {
  std::vector<BlockId> homes(index.values().size(), kNone);
  for (const Mention& mention : index.mentions()) {
    const ValueNode& value = index.values()[mention.value];
    if (mention.place.message == value.facts) continue;
    BlockId& home = homes[mention.value];
    if (home == kNone) home = mention.writes() && !IsPersistent(*value.facts) ? mention.block : value.block;
    for (BlockId block = mention.block; block != home;) {
      BlockId& inner = block > home ? block : home;
      inner = index.blocks()[inner].parent;
    }
  }
  absl::flat_hash_set<const Value*> moved;
  for (ValueId id = 0; id < std::ssize(homes); ++id) {
    const ValueNode& value = index.values()[id];
    if (homes[id] == kNone || homes[id] == value.block || !value.declared()) continue;
    *Editable(*index.blocks()[homes[id]].program, program).add_values() = *value.facts;
    moved.insert(value.facts);
  }
  ForEachBlock(program, [&](Program& block) {
    EraseIf(*block.mutable_values(), [&](const Value& value) { return moved.contains(&value); });
  });
}

void FreshNames::Avoid(const ProgramIndex& index) {
  for (const ValueNode& value : index.values()) next_number_.try_emplace(value.name, 2);
}

std::string FreshNames::Make(std::string_view wanted, std::string_view separator) {
  std::string name(wanted);
  while (!next_number_.try_emplace(name, 2).second) name = absl::StrCat(wanted, separator, next_number_[wanted]++);
  return name;
}

}  // namespace preflight
