#include "lib/formats/onnx/inference_mode.h"

#include <algorithm>

#include "lib/formats/common/modes.h"
#include "lib/formats/onnx/op_table.h"
#include "lib/program/edit.h"

namespace preflight::onnx_format {
namespace {

// Returns an op that has what `op` no longer reads and writes.
Op Switch(bool has_is_test, Op& op) {
  const OpTraits& traits = TraitsOf(op);
  Op training;
  if (traits.training_operand >= 0 && traits.training_operand < op.inputs_size()) {
    *training.add_inputs() = op.inputs(traits.training_operand);
    op.mutable_inputs()->DeleteSubrange(traits.training_operand, op.inputs_size() - traits.training_operand);
    while (!op.inputs().empty() && op.inputs().rbegin()->value().empty()) op.mutable_inputs()->RemoveLast();
  }
  if (has_is_test && (traits.training_operand >= 0 || !traits.training_attribute.empty())) {
    EraseIf(*op.mutable_attributes(), [](const Attribute& attribute) { return attribute.name() == "is_test"; });
    Attribute& is_test = *op.add_attributes();
    is_test.set_name("is_test");
    is_test.set_int_value(1);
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
  // Up to this version an op trains unless `is_test` is set.
  constexpr int64_t kLastWithIsTest = 6;
  const bool has_is_test = std::ranges::any_of(program.opsets(), [](const Opset& opset) {
    return CanonicalDomain(opset.domain()).empty() && opset.version() <= kLastWithIsTest;
  });
  SwitchEachOp(program, [&](Op& op) { return Switch(has_is_test, op); });
}

std::string WhyStillTraining(const Op& op) { return TraitsOf(op).draws_mask ? std::string(kDrawsMask) : ""; }

}  // namespace preflight::onnx_format
