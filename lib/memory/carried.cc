#include "lib/memory/carried.h"

#include <algorithm>

#include "lib/program/index.h"

namespace preflight {
namespace {

// The carried values come first among the results, and from these positions on among the operands and body inputs.
struct Layout {
  int first_operand = 0;
  int first_input = 0;
  int64_t count = 0;
};

Layout LayoutOf(const Op& op) {
  const int operands = op.inputs_size();
  const int inputs = op.blocks(0).inputs_size();
  if (op.type() == "Loop" && inputs == operands) return {2, 2, operands - 2};
  if (op.type() == "while" && inputs == operands - 1 && inputs == op.outputs_size()) return {1, 0, inputs};
  const Attribute* scanned = FindAttribute(op, "num_scan_inputs");
  if (op.type() == "Scan" && inputs == operands && scanned != nullptr && scanned->int_value() > 0)
    return {0, 0, operands - scanned->int_value()};
  return {};
}

}  // namespace

std::vector<Carried> CarriedBy(const Op& op) {
  if (op.control() != Op::LOOP || op.blocks_size() != 1) return {};
  const Layout layout = LayoutOf(op);
  std::vector<Carried> carried;
  for (int i = 0; i < std::min<int64_t>(layout.count, op.outputs_size()); ++i) {
    carried.push_back(
        {&op.inputs(layout.first_operand + i), op.blocks(0).inputs(layout.first_input + i), op.outputs(i).value()});
  }
  return carried;
}

}  // namespace preflight
