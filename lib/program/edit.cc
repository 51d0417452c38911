#include "lib/program/edit.h"

#include <algorithm>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/strings/str_cat.h"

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

void FreshNames::Avoid(const ProgramIndex& index) {
  for (const ValueNode& value : index.values()) next_number_.try_emplace(value.name, 2);
}

std::string FreshNames::Make(std::string_view wanted, std::string_view separator) {
  std::string name(wanted);
  while (!next_number_.try_emplace(name, 2).second) name = absl::StrCat(wanted, separator, next_number_[wanted]++);
  return name;
}

}  // namespace preflight
