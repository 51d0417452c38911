#include "lib/formats/common/modes.h"

#include <algorithm>

#include "absl/container/btree_map.h"
#include "absl/strings/str_join.h"
#include "lib/base/wording.h"
#include "lib/program/edit.h"
#include "lib/program/index.h"
#include "lib/program/roles.h"
#include "lib/program/storage.h"

namespace preflight {
namespace {

// Files disagree on the type of a flag, and a runtime wants the one that it wrote.
void SetNumber(Attribute& attribute, int number) {
  if (attribute.has_int_value()) return attribute.set_int_value(number);
  if (attribute.has_float_value()) return attribute.set_float_value(static_cast<float>(number));
  if (attribute.has_double_value()) return attribute.set_double_value(number);
  attribute.set_bool_value(number != 0);
}

bool HasOperand(const Op& op, std::string_view list) {
  for (int i = 0; i < op.inputs_size(); ++i) {
    if (!op.inputs(i).value().empty() && ListHas(list, op, i)) return true;
  }
  return false;
}

Op Switch(const OpTraits& traits, Op& op) {
  Op training;
  if (IsTraining(op) || (!traits.mode_needs.empty() && !HasOperand(op, traits.mode_needs))) return training;
  if (traits.trains_by_default && FindAttribute(op, traits.true_in_inference) == nullptr) {
    op.add_attributes()->set_name(traits.true_in_inference);
  }
  for (Attribute& attribute : *op.mutable_attributes()) {
    if (attribute.name() == traits.true_in_inference) SetNumber(attribute, 1);
    if (ListHas(traits.zero_in_inference, attribute.name())) SetNumber(attribute, 0);
  }
  if (!traits.mode_needs.empty() || !traits.inference_type.empty()) {
    for (Operand& operand : *op.mutable_inputs()) operand.clear_overwritten();
  }
  if (traits.inference_type.empty()) return training;
  op.set_type(traits.inference_type);
  EraseIf(*op.mutable_attributes(), [&](const Attribute& a) { return ListHas(traits.zero_in_inference, a.name()); });
  while (op.outputs_size() > traits.inference_results) {
    training.add_outputs()->set_value(op.outputs().rbegin()->value());
    op.mutable_outputs()->RemoveLast();
  }
  return training;
}

}  // namespace

void SwitchEachOp(Program& program, absl::FunctionRef<Op(Op&)> to_inference) {
  ForEachBlock(program, [&](Program& block) {
    std::vector<Op> ops;
    for (Op& op : *block.mutable_ops()) {
      Op training = to_inference(op);
      ops.push_back(std::move(op));
      if (training.inputs().empty() && training.outputs().empty()) continue;
      training.set_type(ops.back().type());
      training.set_role(Op::OPTIMIZER);
      ops.push_back(std::move(training));
    }
    block.mutable_ops()->Assign(std::make_move_iterator(ops.begin()), std::make_move_iterator(ops.end()));
  });
}

void SwitchToInference(const OpTable& table, Program& program) {
  SwitchEachOp(program, [&](Op& op) { return Switch(table.Of(op), op); });
}

std::string WhyStillTraining(const OpTable& table, const Op& op) {
  const OpTraits traits = table.Of(op);
  if (traits.draws_mask) return std::string(kDrawsMask);
  const bool has_mode = !traits.zero_in_inference.empty();
  for (const Attribute& attribute : op.attributes()) {
    if (!has_mode && ListHas("train training is_training", attribute.name()) && attribute.bool_value()) {
      return absl::StrCat("has ", Quoted(attribute.name()), " set, to an effect that is not known");
    }
  }
  return "";
}

void WarnOfTrainingLeft(const Program& program, absl::FunctionRef<std::string(const Op&)> why, Findings& findings) {
  const absl::StatusOr<ProgramIndex> index = ProgramIndex::Build(program);
  if (!index.ok()) return;
  const Storages storages(*index);
  std::vector<bool> trained(index->values().size());
  for (ValueId id = 0; id < std::ssize(trained); ++id) {
    const Value& facts = *index->values()[id].facts;
    const Parameter& parameter = facts.parameter();
    if (facts.has_parameter() && (parameter.has_trainable() ? parameter.trainable() : !facts.stop_gradient())) {
      trained[storages.Of(id)] = true;
    }
  }
  absl::btree_map<std::string, std::vector<std::string>> by_reason;
  for (OpId op = 0; op < std::ssize(index->ops()); ++op) {
    const bool updates = std::ranges::any_of(index->OwnMentions(op), [&](const Mention& mention) {
      const bool overwritten = mention.operand() != nullptr && mention.operand()->overwritten();
      const bool rewritten = mention.writes() && index->values()[mention.value].facts->has_parameter();
      return trained[storages.Of(mention.value)] && (overwritten || rewritten);
    });
    const std::string reason = updates ? "changes a parameter" : why(*index->ops()[op].op);
    if (!reason.empty()) by_reason[reason].push_back(index->DescribeOp(op));
  }
  constexpr size_t kMostNamed = 6;
  for (const auto& [reason, ops] : by_reason) {
    findings.Warning("still-training", "the clone may not be in inference mode: ",
                     absl::StrJoin(absl::MakeSpan(ops).subspan(0, kMostNamed), ", "),
                     ops.size() > kMostNamed ? absl::StrCat(" and ", ops.size() - kMostNamed, " more") : "",
                     ops.size() > 1 ? ": each " : " ", reason, ", and that cannot be switched off");
  }
}

}  // namespace preflight
