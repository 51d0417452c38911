#include "lib/formats/paddle/desc_scopes.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/strip.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/common/source.h"
#include "lib/formats/paddle/desc_attributes.h"
#include "lib/formats/paddle/desc_values.h"
#include "lib/formats/paddle/op_tables.h"
#include "lib/program/linked_names.h"

namespace preflight::paddle_format {
namespace {

constexpr int kUnreached = -2;

absl::Status CheckName(std::string_view name) {
  return IsUtf8(name) ? absl::OkStatus() : Error("the name ", Quoted(ForceUtf8(name)), " is not UTF-8");
}

// The candidates, the likeliest first. The gradients of a second backward pass have "grad/" in front.
std::vector<std::string_view> PrimalNames(std::string_view name) {
  const size_t mark = name.rfind(kGradientMark);
  if (mark == std::string_view::npos || mark == 0) return {};
  std::vector<std::string_view> names = {name.substr(0, mark)};
  for (std::string_view rest = names[0]; absl::ConsumePrefix(&rest, "grad/");) names.push_back(rest);
  return names;
}

std::vector<std::string_view> NamesIn(const OpDesc& op, int block) {
  std::vector<std::string_view> names;
  const auto add = [&](const auto& list) { names.insert(names.end(), list.begin(), list.end()); };
  const bool is_interface = IsInterfaceOp(op, block);
  for (const OpDesc::Slot& slot : op.inputs()) {
    if (!is_interface || op.type() == "fetch") add(slot.vars());
  }
  for (const OpDesc::Slot& slot : op.outputs()) {
    if (!is_interface || op.type() == "feed") add(slot.vars());
  }
  const std::string_view name_attributes = NameAttributesOf(op);
  for (const AttrDesc& attr : op.attrs()) {
    if (attr.kind() == kVar) names.push_back(attr.var());
    if (attr.kind() == kVars) add(attr.vars());
    if (attr.kind() == kStrings && ListHas(name_attributes, attr.name())) add(attr.strings());
  }
  return names;
}

}  // namespace

bool IsInterfaceOp(const OpDesc& op, int block) {
  const auto has_one = [](const auto& slots) { return slots.size() == 1 && slots[0].vars_size() == 1; };
  return block == 0 && (op.type() == "feed" || op.type() == "fetch") && has_one(op.inputs()) && has_one(op.outputs());
}

std::string_view NameAttributesOf(const OpDesc& op) {
  Op typed;
  typed.set_type(op.type());
  return ProgramDescOps().Of(typed).name_attributes;
}

absl::StatusOr<Scopes> Scopes::Build(const ProgramDesc& desc) {
  if (desc.blocks().empty()) return Error("the program has no block");
  Scopes scopes(desc);
  scopes.owners_.resize(desc.blocks_size());
  scopes.names_.resize(desc.blocks_size());
  scopes.parents_.assign(desc.blocks_size(), kUnreached);
  scopes.parents_[0] = kNone;
  RETURN_IF_ERROR(scopes.Nest(0, 0));
  int ops = 0;
  for (int block = 0; block < desc.blocks_size(); ++block) {
    scopes.first_ops_.push_back(std::exchange(ops, ops + desc.blocks(block).ops_size()));
    if (scopes.parents_[block] != kUnreached) continue;
    scopes.parents_[block] = 0;
    RETURN_IF_ERROR(scopes.Nest(block, 1));
  }
  RETURN_IF_ERROR(scopes.Declare());
  RETURN_IF_ERROR(scopes.UseAll());
  return scopes;
}

absl::Status Scopes::Nest(int block, int depth) {
  if (depth > kMaxBlockDepth) return Error("blocks nest more than ", kMaxBlockDepth, " deep");
  for (const OpDesc& op : desc_->blocks(block).ops()) {
    for (const AttrDesc& attr : op.attrs()) {
      for (const int inner : BlocksOf(attr)) {
        if (inner < 0 || inner >= desc_->blocks_size()) {
          return Error("block ", block, ": op ", Printable(op.type()), " refers to block ", inner,
                       ", and there is none");
        }
        if (parents_[inner] != kUnreached) continue;
        parents_[inner] = block;
        owners_[inner] = &op;
        RETURN_IF_ERROR(Nest(inner, depth + 1));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Scopes::Declare() {
  for (int block = 0; block < desc_->blocks_size(); ++block) {
    for (const VarDesc& var : desc_->blocks(block).vars()) {
      RETURN_IF_ERROR(CheckName(var.name()));
      const int position = std::ssize(variables_);
      const bool is_value = !IsHolder(var) && var.name() != kOmitted && !var.name().empty();
      variables_.push_back({var.name(), &var, block, is_value ? block : kNone});
      if (!is_value) continue;
      if (!names_[block].emplace(var.name(), position).second) {
        return Error("block ", block, " declares ", Quoted(var.name()), " twice");
      }
      first_of_name_.emplace(var.name(), position);
    }
  }
  return absl::OkStatus();
}

absl::Status Scopes::UseAll() {
  for (int block = 0; block < desc_->blocks_size(); ++block) {
    for (const OpDesc& op : desc_->blocks(block).ops()) {
      for (const std::string_view name : NamesIn(op, block)) RETURN_IF_ERROR(Use(block, name));
    }
  }
  // A gradient that has moved may take its value along, which may be a gradient itself, and has a shorter name.
  std::vector<int> longest_first(variables_.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater(), [&](int at) { return variables_[at].name.size(); });
  for (const int at : longest_first) {
    const Variable& gradient = variables_[at];
    for (const std::string_view name : PrimalNames(gradient.name)) {
      if (gradient.home == kNone || Find(gradient.home, name) != kNone) break;
      if (const int primal = FindAnywhere(gradient.source_block, name); primal != kNone)
        BringIntoView(gradient.home, primal);
    }
  }
  return absl::OkStatus();
}

absl::Status Scopes::Use(int block, std::string_view name) {
  if (name.empty() || name == kOmitted || Find(block, name) != kNone) return absl::OkStatus();
  int variable = FindAnywhere(block, name);
  if (variable == kNone) {
    RETURN_IF_ERROR(CheckName(name));
    variable = std::ssize(variables_);
    variables_.push_back({name, nullptr, block, block});
    names_[block].emplace(name, variable);
    first_of_name_.emplace(name, variable);
  }
  BringIntoView(block, variable);
  return absl::OkStatus();
}

void Scopes::BringIntoView(int block, int variable) {
  Variable& moving = variables_[variable];
  const auto is_around_use = [&](int outer) {
    int inner = block;
    while (inner != kNone && inner != outer) inner = parents_[inner];
    return inner == outer;
  };
  names_[moving.home].erase(moving.name);
  for (; !is_around_use(moving.home); moving.moved = true) moving.home = parents_[moving.home];
  names_[moving.home].emplace(moving.name, variable);
}

int Scopes::Find(int block, std::string_view name) const {
  for (; block != kNone; block = parents_[block]) {
    if (const auto found = names_[block].find(name); found != names_[block].end()) return found->second;
  }
  return kNone;
}

int Scopes::FindAnywhere(int block, std::string_view name) const {
  for (; block != kNone; block = parents_[block]) {
    const int forward = desc_->blocks(block).forward_block();
    const int found = forward >= 0 && forward < desc_->blocks_size() ? Find(forward, name) : kNone;
    if (found != kNone) return found;
  }
  const auto found = first_of_name_.find(name);
  return found == first_of_name_.end() ? kNone : found->second;
}

std::string_view Scopes::PrimalOf(const Variable& variable) const {
  for (const std::string_view name : PrimalNames(variable.name)) {
    if (Find(variable.home, name) != kNone) return name;
  }
  return {};
}

}  // namespace preflight::paddle_format
