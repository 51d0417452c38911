#include "lib/formats/onnx/inference_mode.h"

#include "lib/formats/onnx/op_table.h"
#include "lib/program/index.h"

namespace preflight::onnx_format {
namespace {

// Returns an op that has what `op` no longer reads and writes.
Op Switch(Op& op) {
  const OpTraits& traits = TraitsOf(op);
  Op training;
  if (traits.training_operand >= 0 && traits.training_operand < op.inputs_size()) {
    *training.add_inputs() = op.inputs(traits.training_operand);
    op.mutable_inputs()->DeleteSubrange(traits.training_operand, op.inputs_size() - traits.training_operand);
    while (!op.inputs().empty() && op.inputs().rbegin()->value().empty()) op.mutable_inputs()->RemoveLast();
  }
  if (!traits.training_attribute.empty()) {
    for (Attribute& attribute : *op.mutable_attributes()) {
      if (attribute.name() == traits.training_attribute) attribute.set_int_value(0);
    }
    while (op.outputs_size() > 1) {
      *training.add_outputs() = *op.outputs().rbegin();
      op.mutable_outputs()->RemoveLast();
    }
  }
  return training;
}

}  // namespace

void LeaveTrainingMode(Program& program) {
  ForEachBlock(program, [](Program& block) {
    std::vector<Op> ops;
    for (Op& op : *block.mutable_ops()) {
      Op training = Switch(op);
      ops.push_back(std::move(op));
      if (training.inputs().empty() && training.outputs().empty()) continue;
      training.set_type(ops.back().type());
      training.set_role(Op::OPTIMIZER);
      ops.push_back(std::move(training));
    }
    block.mutable_ops()->Assign(std::make_move_iterator(ops.begin()), std::make_move_iterator(ops.end()));
  });
}

}  // namespace preflight::onnx_format
