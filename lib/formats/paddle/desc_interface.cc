#include "lib/formats/paddle/desc_interface.h"

#include <algorithm>
#include <vector>

#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/paddle/desc_attributes.h"
#include "lib/formats/paddle/desc_import.h"
#include "lib/formats/paddle/desc_values.h"

namespace preflight::paddle_format {
namespace {

// Each column keeps its op and its place. Further ones are copies of the last.
std::vector<OpDesc> MakeOps(const google::protobuf::RepeatedPtrField<std::string>& names, const ProgramDesc& source,
                            std::string_view type) {
  const std::vector<const OpDesc*> by_column = InterfaceOps(source, type);
  std::vector<OpDesc> ops;
  const auto add = [&](const OpDesc& model, int column) {
    OpDesc& op = ops.emplace_back(model);
    (type == "feed" ? op.mutable_outputs(0) : op.mutable_inputs(0))->set_vars(0, names[column]);
    for (AttrDesc& attr : *op.mutable_attrs()) {
      if (attr.name() == "col") attr.set_int_value(column);
    }
  };
  for (const OpDesc& op : source.blocks(0).ops()) {
    const int64_t column = std::ranges::find(by_column, &op) - by_column.begin();
    if (column < std::min<int64_t>(std::ssize(by_column), names.size())) add(op, static_cast<int>(column));
  }
  for (int column = std::ssize(by_column); column < names.size() && !by_column.empty(); ++column) {
    add(*by_column.back(), column);
  }
  return ops;
}

absl::Status CheckHoldersAreFree(const BlockDesc& block) {
  for (const VarDesc& holder : block.vars()) {
    if (IsHolder(holder) && std::ranges::count(block.vars(), holder.name(), &VarDesc::name) > 1) {
      return Error("Paddle uses the name ", Quoted(holder.name()), " itself, to hold the inputs or the outputs");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddInterface(const Program& program, const ProgramDesc& source, ProgramDesc& desc, Findings& findings) {
  BlockDesc& block = *desc.mutable_blocks(0);
  RETURN_IF_ERROR(CheckHoldersAreFree(block));
  std::vector<OpDesc> ops = MakeOps(program.inputs(), source, "feed");
  std::ranges::move(*block.mutable_ops(), std::back_inserter(ops));
  std::vector<OpDesc> fetches = MakeOps(program.outputs(), source, "fetch");
  if (fetches.empty() && !program.outputs().empty()) {
    findings.Note("outputs-not-marked",
                  "like its source, the file has no fetch ops, so name the outputs when you run it");
  }
  std::ranges::move(fetches, std::back_inserter(ops));
  block.mutable_ops()->Assign(std::make_move_iterator(ops.begin()), std::make_move_iterator(ops.end()));
  return absl::OkStatus();
}

}  // namespace preflight::paddle_format
