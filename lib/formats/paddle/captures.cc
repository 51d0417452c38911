#include "lib/formats/paddle/captures.h"

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "lib/formats/paddle/op_tables.h"
#include "lib/program/edit.h"
#include "lib/program/roles.h"

namespace preflight::paddle_format {
namespace {

struct Uses {
  absl::flat_hash_set<ValueId> read;
  absl::flat_hash_set<ValueId> written;

  bool Has(ValueId value) const { return read.contains(value) || written.contains(value); }
};

void Collect(const ProgramIndex& index, OpId owner, Uses& forward, Uses& training) {
  for (const BlockId block : index.ops()[owner].blocks) {
    for (const OpId id : index.blocks()[block].ops) {
      const Op& op = *index.ops()[id].op;
      const std::string_view captures = ProgramDescOps().Of(op).captures;
      Uses& uses = IsTraining(op) ? training : forward;
      for (const Mention& mention : index.OwnMentions(id)) {
        const std::string_view slot = mention.operand() != nullptr  ? mention.operand()->slot()
                                      : mention.result() != nullptr ? mention.result()->slot()
                                                                    : std::string_view();
        if (ListHas(captures, slot)) continue;
        if (mention.reads()) uses.read.insert(mention.value);
        if (mention.writes()) uses.written.insert(mention.value);
      }
      Collect(index, id, uses, training);
    }
  }
}

}  // namespace

void DropTrainingCaptures(const ProgramIndex& index, Program& program) {
  absl::flat_hash_set<const void*> dropped;
  for (OpId id = 0; id < std::ssize(index.ops()); ++id) {
    const OpNode& node = index.ops()[id];
    const std::string_view captures = ProgramDescOps().Of(*node.op).captures;
    if (captures.empty() || IsTraining(*node.op)) continue;
    Uses forward;
    Uses training;
    Collect(index, id, forward, training);
    for (const Operand& operand : node.op->inputs()) {
      const ValueId value = index.Find(node.block, operand.value());
      if (ListHas(captures, operand.slot()) && training.Has(value) && !forward.Has(value)) dropped.insert(&operand);
    }
    for (const Result& result : node.op->outputs()) {
      const ValueId value = index.Find(node.block, result.value());
      const bool only_trains = training.Has(value) && !forward.written.contains(value);
      if (ListHas(captures, result.slot()) && only_trains) dropped.insert(&result);
    }
    for (const Attribute& attribute : node.op->attributes()) {
      for (const std::string& name : attribute.mentioned_values()) {
        const ValueId value = index.Find(node.block, name);
        if (training.Has(value) && !forward.Has(value)) dropped.insert(&name);
      }
    }
  }
  const auto is_dropped = [&](const auto& part) { return dropped.contains(&part); };
  ForEachBlock(program, [&](Program& block) {
    for (Op& op : *block.mutable_ops()) {
      EraseIf(*op.mutable_inputs(), is_dropped);
      EraseIf(*op.mutable_outputs(), is_dropped);
      for (Attribute& attribute : *op.mutable_attributes()) EraseIf(*attribute.mutable_mentioned_values(), is_dropped);
    }
  });
}

}  // namespace preflight::paddle_format
