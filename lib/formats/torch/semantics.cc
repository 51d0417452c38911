#include "lib/formats/torch/semantics.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "lib/base/checked.h"
#include "lib/base/status.h"
#include "lib/formats/common/modes.h"
#include "lib/formats/torch/op_table.h"
#include "lib/program/edit.h"
#include "lib/program/rename.h"
#include "lib/program/value.h"

namespace preflight::torch_format {
namespace {

bool IsInBranch(const ValueNode& value, const ProgramIndex& index) {
  const OpId owner = index.blocks()[value.block].owner;
  return owner != kNone && index.ops()[owner].op->control() == Op::BRANCH;
}

// So that a branch can name any value of the graph around it.
absl::Status UnhideOuterValues(Program& program) {
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  FreshNames fresh;
  fresh.Avoid(index);
  NewNames names(index.values().size());
  for (ValueId id = 0; id < std::ssize(names); ++id) {
    const ValueNode& value = index.values()[id];
    const bool hides = IsInBranch(value, index) && index.Find(index.blocks()[value.block].parent, value.name) != kNone;
    if (hides) names[id] = fresh.Make(value.name, "#");
  }
  RespellAll(names, index, program);
  return absl::OkStatus();
}

// The operands after the condition are the inputs of each arm.
void PassOperandsByAlias(Op& branch) {
  for (Program& arm : *branch.mutable_blocks()) {
    const int first = branch.inputs_size() - arm.inputs_size();
    for (Value& value : *arm.mutable_values()) {
      const auto input = std::ranges::find(arm.inputs(), value.name());
      if (first >= 0 && input != arm.inputs().end()) {
        value.set_alias_of(branch.inputs(first + static_cast<int>(input - arm.inputs().begin())).value());
      }
    }
  }
}

// Gives each op whose kernel reorders its operands one more result, which it frees at once.
absl::Status AddWorkspaces(const DimSizes& sizes, Program& program) {
  const auto reorders = [](const Op& op) { return !TorchOps().Of(op).reorders.empty() && !op.outputs().empty(); };
  const auto says_cpu = [](const Property& note) { return note.key() == "device" && note.text() == "cpu"; };
  if (std::ranges::none_of(program.metadata(), says_cpu) || std::ranges::none_of(program.ops(), reorders))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  FreshNames fresh;
  fresh.Avoid(index);
  const auto size_of = [&](const std::string& name) -> std::optional<int64_t> {
    return name.empty() ? 0 : SizeInBytes(*index.values()[index.Find(kOutermost, name)].facts, sizes).value_or(0);
  };
  for (Op& op : *program.mutable_ops()) {
    if (!reorders(op)) continue;
    std::optional<int64_t> copies = 0;
    for (int i = 0; i < op.inputs_size(); ++i) {
      if (ListHas(TorchOps().Of(op).reorders, op, i)) copies = CheckedAdd(copies, size_of(op.inputs(i).value()));
    }
    Value& workspace = *program.add_values();
    workspace.set_name(fresh.Make(op.type() + ".workspace", "#"));
    workspace.set_size_bytes(absl::StrCat(std::max(copies, size_of(op.outputs(0).value())).value_or(0)));
    op.add_outputs()->set_value(workspace.name());
    op.add_frees(workspace.name());
  }
  return absl::OkStatus();
}

// In training mode, a norm layer counts its batches with an op of its own. The counter stays, since checkpoints have
// it.
void StopBatchCounters(const ProgramIndex& index, Program& program) {
  absl::flat_hash_set<std::string_view> norm_modules;
  std::vector<int> reads(index.values().size());
  for (OpId op = 0; op < std::ssize(index.ops()); ++op) {
    const OpTraits traits = TorchOps().Of(*index.ops()[op].op);
    if (!traits.mode_needs.empty() || !traits.inference_type.empty()) norm_modules.insert(index.ops()[op].op->module());
    for (const Mention& mention : index.OwnMentions(op)) reads[mention.value] += mention.reads() ? 1 : 0;
  }
  norm_modules.erase("");
  std::vector<Op*> counters;
  for (const OpNode& node : index.ops()) {
    const Op& op = *node.op;
    if (!ListHas("add add_", op.type()) || op.inputs_size() != 1 || op.outputs_size() != 1) continue;
    const ValueId counter = index.Find(node.block, op.inputs(0).value());
    const ValueId count = index.Find(node.block, op.outputs(0).value());
    if (counter == kNone || count == kNone || (count != counter && reads[count] > 0)) continue;
    const Value& facts = *index.values()[counter].facts;
    const bool is_of_norm = norm_modules.contains(op.module()) || facts.name().ends_with("num_batches_tracked");
    if (is_of_norm && IsPersistent(facts) && facts.dtype() == INT64) counters.push_back(&Editable(op, program));
  }
  for (Op* op : counters) {
    op->set_role(Op::OPTIMIZER);
    op->mutable_outputs(0)->clear_alias_of();
    if (op->outputs(0).value() == op->inputs(0).value()) op->clear_outputs();
    op->clear_inputs();
  }
}

}  // namespace

absl::Status PrepareForPlanning(const DimSizes& sizes, Program& program, Findings& findings) {
  const bool recorded = !program.has_source();
  if (recorded) TorchOps().NoteUnknownOps(program, findings);
  const bool has_blocks = std::ranges::any_of(program.ops(), [](const Op& op) { return !op.blocks().empty(); });
  if (has_blocks) RETURN_IF_ERROR(UnhideOuterValues(program));
  ForEachBlock(program, [&](Program& block) {
    for (Op& op : *block.mutable_ops()) {
      if (recorded) TorchOps().ApplyToRecorded(op);
      TorchOps().MarkReusable(op);
      if (op.control() == Op::BRANCH) PassOperandsByAlias(op);
    }
  });
  return program.eager() ? AddWorkspaces(sizes, program) : absl::OkStatus();
}

absl::Status LeaveTrainingMode(Program& program, Findings& findings) {
  if (program.eager()) {
    findings.Note("dropped-frees",
                  "the recorded frees are those of training, so in the clone each buffer dies at its last use");
    program.set_eager(false);
    ForEachBlock(program, [](Program& block) {
      for (Op& op : *block.mutable_ops()) op.clear_frees();
    });
  }
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  StopBatchCounters(index, program);
  SwitchToInference(TorchOps(), program);
  return absl::OkStatus();
}

void WarnOfTrainingLeft(const Program& program, Findings& findings) {
  absl::flat_hash_set<std::string_view> state;
  for (const Value& value : program.values()) {
    if (IsPersistent(value)) state.insert(value.name());
  }
  absl::flat_hash_set<std::string_view> stored;
  for (const Assignment& assignment : program.assignments()) {
    if (state.contains(assignment.target())) stored.insert(assignment.value());
  }
  const auto why = [&](const Op& op) {
    const bool updates =
        std::ranges::any_of(op.inputs(),
                            [&](const Operand& in) { return in.overwritten() && state.contains(in.value()); }) ||
        std::ranges::any_of(op.outputs(), [&](const Result& out) { return stored.contains(out.value()); });
    return updates ? "updates a buffer, as batch norm does once it is decomposed" : WhyStillTraining(TorchOps(), op);
  };
  preflight::WarnOfTrainingLeft(program, why, findings);
}

}  // namespace preflight::torch_format
