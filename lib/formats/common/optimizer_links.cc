#include "lib/formats/common/optimizer_links.h"

#include <algorithm>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "lib/program/value.h"

namespace preflight {
namespace {

// A fused optimizer has lists of operands, in which the members at one position belong together.
void LinkOp(const OpTraits& traits, const OpNode& node, const ProgramIndex& index, Program& program) {
  const Op& op = *node.op;
  absl::flat_hash_set<std::string_view> written;
  for (const Result& result : op.outputs()) written.insert(result.value());
  std::vector<ValueId> parameters;
  std::vector<ValueId> gradients;
  absl::btree_map<std::string, std::vector<ValueId>> state;
  for (int i = 0; i < op.inputs_size(); ++i) {
    const Operand& operand = op.inputs(i);
    const ValueId value = index.Find(node.block, operand.value());
    if (value == kNone || !index.values()[value].declared()) continue;
    const Value& facts = *index.values()[value].facts;
    if (std::ranges::count(facts.containers(), Value::SEQUENCE) > 0) continue;
    if (ListHas(traits.parameter, op, i)) {
      parameters.push_back(value);
    } else if (ListHas(traits.gradient, op, i)) {
      gradients.push_back(value);
    } else if (IsPersistent(facts) && (operand.overwritten() || written.contains(operand.value()))) {
      state[operand.slot().empty() ? absl::StrCat("#", i) : operand.slot()].push_back(value);
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const ValueNode& parameter = index.values()[parameters[i]];
    // Null where the link could not be spelt from the block of the value that would have it.
    const auto partner = [&](const std::vector<ValueId>& list) -> Value* {
      if (list.size() != parameters.size() || list[i] == parameters[i]) return nullptr;
      const ValueNode& value = index.values()[list[i]];
      return index.Find(value.block, parameter.name) == parameters[i] ? &Editable(*value.facts, program) : nullptr;
    };
    if (Value* gradient = partner(gradients); gradient != nullptr && gradient->gradient_of().empty()) {
      gradient->set_gradient_of(parameter.name);
    }
    for (const auto& [slot, list] : state) {
      Value* kept = partner(list);
      if (kept != nullptr && !kept->has_parameter() && kept->optimizer_state_of().empty()) {
        kept->set_optimizer_state_of(parameter.name);
      }
    }
  }
}

}  // namespace

void LinkOptimizerOperands(const OpTable& table, const ProgramIndex& index, Program& program) {
  for (const OpNode& node : index.ops()) {
    if (const OpTraits traits = table.Of(*node.op); !traits.parameter.empty()) LinkOp(traits, node, index, program);
  }
}

}  // namespace preflight
