#include "lib/memory/sharing.h"

#include <algorithm>
#include <ranges>

#include "lib/memory/carried.h"
#include "lib/program/value.h"

namespace preflight {

Sharing::Sharing(const ProgramIndex& index)
    : index_(index),
      storages_(index),
      borrows_(index.values().size()),
      home_(index.values().size(), std::ssize(index.blocks())) {
  std::vector<int> aliasing_writes(index.values().size());
  for (const Mention& mention : index.mentions()) {
    const Result* result = mention.result();
    if (result != nullptr && !result->alias_of().empty() && result->alias_of() != result->value()) {
      ++aliasing_writes[mention.value];
    }
  }
  for (ValueId id = 0; id < std::ssize(index.values()); ++id) {
    const ValueNode& value = index.values()[id];
    const bool always_alias = value.writes > 0 && aliasing_writes[id] == value.writes;
    borrows_[id] = !value.facts->alias_of().empty() || (always_alias && !value.is_input && !value.facts->has_data());
    BlockId& home = home_[BufferOf(id)];
    home = std::min(home, IsPersistent(*value.facts) ? kNone : value.block);
  }
  // A branch has to see all that its arms share, so calls and loops go first, and inner branches before outer ones.
  for (const OpNode& node : index.ops()) {
    if (node.op->control() == Op::CALL) JoinCall(node);
  }
  for (const OpNode& node : index.ops()) JoinLoop(node);
  for (const OpNode& node : index.ops() | std::views::reverse) {
    if (node.op->control() == Op::BRANCH) JoinBranch(node);
  }
}

void Sharing::Join(ValueId a, ValueId b) {
  const BlockId home = std::min(home_[BufferOf(a)], home_[BufferOf(b)]);
  storages_.Join(a, b);
  home_[BufferOf(a)] = home;
}

void Sharing::JoinCall(const OpNode& call) {
  const BlockId body = call.blocks[0];
  const Program& program = *index_.blocks()[body].program;
  for (int i = 0; i < program.inputs_size(); ++i) {
    const ValueId parameter = index_.Find(body, program.inputs(i));
    const ValueId argument = i < call.op->inputs_size() ? index_.Find(call.block, call.op->inputs(i).value()) : kNone;
    borrows_[parameter] = true;
    if (argument != kNone) Join(argument, parameter);
  }
  for (int i = 0; i < std::min(program.outputs_size(), call.op->outputs_size()); ++i) {
    const ValueId result = index_.Find(call.block, call.op->outputs(i).value());
    if (result == kNone) continue;
    borrows_[result] = index_.values()[result].writes == 1 && !index_.values()[result].is_input;
    Join(result, index_.Find(body, program.outputs(i)));
  }
}

// It has no storage before the op that writes it.
bool Sharing::IsFresh(ValueId result) const {
  if (result == kNone) return false;
  const ValueNode& node = index_.values()[result];
  return node.writes == 1 && !node.is_input && !IsPersistent(*node.facts) && !borrows_[result];
}

// What the last iteration hands on is the result.
void Sharing::JoinLoop(const OpNode& loop) {
  for (const Carried& carried : CarriedBy(*loop.op)) {
    const ValueId result = index_.Find(loop.block, carried.last);
    if (IsFresh(result)) Join(result, index_.Find(loop.blocks[0], carried.in_body));
  }
}

// An arm computes straight into the result's buffer. What it merely passes on from outside is copied there.
void Sharing::JoinBranch(const OpNode& branch) {
  for (int i = 0; i < branch.op->outputs_size(); ++i) {
    const ValueId result = index_.Find(branch.block, branch.op->outputs(i).value());
    if (!IsFresh(result)) continue;
    size_t joined = 0;
    for (const BlockId arm : branch.blocks) {
      const Program& program = *index_.blocks()[arm].program;
      const ValueId output = i < program.outputs_size() ? index_.Find(arm, program.outputs(i)) : kNone;
      if (output == kNone || Outlives(output, arm)) continue;
      Join(result, output);
      ++joined;
    }
    borrows_[result] = joined > 0 && joined == branch.blocks.size();
  }
}

}  // namespace preflight
