#include "lib/program/selection.h"

#include "absl/container/flat_hash_set.h"
#include "lib/program/calls.h"
#include "lib/program/edit.h"

namespace preflight {
namespace {

// For each value, the values that its facts name.
std::vector<std::vector<ValueId>> Links(const ProgramIndex& index) {
  std::vector<std::vector<ValueId>> links(index.values().size());
  for (BlockId block = 0; block < std::ssize(index.blocks()); ++block) {
    // A declaration's name is its first mention.
    ValueId declared = kNone;
    for (const Mention& mention : index.BlockMentions(block)) {
      if (mention.place.spelling == DECLARES) declared = mention.value;
      const bool in_assignment = mention.place.field->containing_type() == Assignment::descriptor();
      if (mention.place.spelling == REFERS && !in_assignment) links[declared].push_back(mention.value);
    }
  }
  return links;
}

std::vector<bool> KeptValues(const Selection& selection, const ProgramIndex& index) {
  std::vector<ValueId> pending = selection.inputs;
  pending.insert(pending.end(), selection.outputs.begin(), selection.outputs.end());
  for (ValueId value = 0; value < std::ssize(selection.values); ++value) {
    if (selection.values[value]) pending.push_back(value);
  }
  for (OpId op = 0; op < std::ssize(index.ops()); ++op) {
    if (!selection.ops[op]) continue;
    for (const Mention& mention : index.OwnMentions(op)) {
      if (!mention.frees()) pending.push_back(mention.value);
    }
    for (const BlockId block : index.ops()[op].blocks) {
      for (const Mention& mention : index.BlockMentions(block)) {
        if (mention.place.field->containing_type() != Value::descriptor()) pending.push_back(mention.value);
      }
    }
  }
  const std::vector<std::vector<ValueId>> links = Links(index);
  std::vector<bool> kept(index.values().size());
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (!kept[value]) pending.insert(pending.end(), links[value].begin(), links[value].end());
    kept[value] = true;
  }
  return kept;
}

std::vector<std::string> Names(const std::vector<ValueId>& values, const ProgramIndex& index) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const ValueId value : values) names.emplace_back(index.values()[value].name);
  return names;
}

}  // namespace

void KeepOnly(const Selection& selection, const ProgramIndex& index, Program& program) {
  const std::vector<bool> kept = KeptValues(selection, index);
  const absl::flat_hash_set<ValueId> handed_out(selection.outputs.begin(), selection.outputs.end());
  absl::flat_hash_set<const void*> dropped;
  for (OpId op = 0; op < std::ssize(index.ops()); ++op) {
    if (!selection.ops[op]) dropped.insert(index.ops()[op].op);
    for (const Mention& mention : index.OwnMentions(op)) {
      if (mention.frees() && (!kept[mention.value] || handed_out.contains(mention.value))) {
        dropped.insert(&index.ops()[op].op->frees(mention.place.element));
      }
    }
  }
  for (ValueId id = 0; id < std::ssize(kept); ++id) {
    const ValueNode& value = index.values()[id];
    if (!kept[id]) dropped.insert(value.facts);
    // It may be its first writer, which can go, that makes the value belong to its block.
    if (kept[id] && !value.declared() && value.writes > 0 && !selection.ops[value.first_writer]) {
      Editable(*index.blocks()[value.block].program, program).add_values()->set_name(value.name);
    }
  }

  const std::vector<std::string> inputs = Names(selection.inputs, index);
  const std::vector<std::string> outputs = Names(selection.outputs, index);
  program.mutable_inputs()->Assign(inputs.begin(), inputs.end());
  program.mutable_outputs()->Assign(outputs.begin(), outputs.end());
  program.mutable_assignments()->Assign(selection.assignments.begin(), selection.assignments.end());
  program.clear_training();
  const auto is_dropped = [&](const auto& part) { return dropped.contains(&part); };
  ForEachBlock(program, [&](Program& block) {
    for (Op& op : *block.mutable_ops()) EraseIf(*op.mutable_frees(), is_dropped);
    EraseIf(*block.mutable_values(), is_dropped);
    RemoveOps(block, is_dropped);
  });
  DropUncalledFunctions(program);
}

}  // namespace preflight
