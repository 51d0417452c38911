#include "lib/program/merge.h"

#include <algorithm>

#include "lib/base/proto_text.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/program/edit.h"
#include "lib/program/storage.h"
#include "lib/program/value.h"

namespace preflight {
namespace {

bool GivenFromOutside(const ValueNode& value) { return value.is_input || value.facts->has_data() || value.writes == 0; }

// The result that gives the value its only content, or null.
const Result* OnlyWrite(const ValueNode& value, const ProgramIndex& index) {
  if (value.writes != 1 || GivenFromOutside(value) || index.ops()[value.first_writer].block != value.block)
    return nullptr;
  return &*std::ranges::find(index.ops()[value.first_writer].op->outputs(), value.name, &Result::value);
}

// For each value: something changes its storage after it has got its content.
std::vector<bool> FindChanging(const ProgramIndex& index) {
  const Storages storages(index);
  std::vector<bool> changing(index.values().size());
  for (const Mention& mention : index.mentions()) {
    const ValueNode& value = index.values()[mention.value];
    const bool overwritten = mention.operand() != nullptr && mention.operand()->overwritten();
    const bool assigned = mention.place.field->containing_type() == Assignment::descriptor() && !mention.reads();
    if (overwritten || assigned || value.writes > (GivenFromOutside(value) ? 0 : 1)) {
      changing[storages.Of(mention.value)] = true;
    }
  }
  for (ValueId id = 0; id < std::ssize(changing); ++id) changing[id] = changing[storages.Of(id)];
  return changing;
}

// Follows identities, ties, and copies that cannot drift apart, back to the value that they are all names for.
ValueId Original(ValueId id, const std::vector<bool>& changing, const ProgramIndex& index) {
  for (size_t steps = 0; steps < index.values().size(); ++steps) {
    const ValueNode& value = index.values()[id];
    const Result* write = OnlyWrite(value, index);
    const std::string& source = write != nullptr && !write->view() ? write->alias_of() : value.facts->alias_of();
    const bool is_copy = write != nullptr && !write->copy_of().empty();
    if (source.empty() && !is_copy) break;
    const ValueId next = index.Find(value.block, is_copy ? write->copy_of() : source);
    if (is_copy && (changing[id] || changing[next])) break;
    if (index.values()[next].writes > (GivenFromOutside(index.values()[next]) ? 0 : 1) && write != nullptr) break;
    id = next;
  }
  return id;
}

absl::Status CheckOneValue(ValueId kept_id, ValueId other_id, const std::vector<bool>& changing,
                           const ProgramIndex& index) {
  const ValueNode& kept = index.values()[kept_id];
  const ValueNode& other = index.values()[other_id];
  const bool both_inputs = kept.is_input && other.is_input;
  if (both_inputs ? TypeText(*kept.facts) != TypeText(*other.facts) : !TypesMayAgree(*kept.facts, *other.facts)) {
    return Error("one is ", TypeText(*kept.facts), " and the other ", TypeText(*other.facts));
  }
  if (both_inputs && kept.block != kOutermost) return Error("a block's inputs are given by position, so it needs both");
  if (Original(kept_id, changing, index) == Original(other_id, changing, index)) return absl::OkStatus();
  const Result* write = OnlyWrite(other, index);
  if (write != nullptr && write->copy_of() == kept.name)
    return Error("one is a copy of the other, but the program changes one of them");
  if (!both_inputs) return Error("neither is an identity or alias of the other, and they are not both inputs");
  if (kept.writes > 0 || other.writes > 0) return Error("the program writes to one of them");
  if (kept.facts->has_data() || other.facts->has_data()) return Error("an input that has data of its own is a weight");
  return absl::OkStatus();
}

// Adds to `merged` the facts that only `other` has. Types were compared before, and links between the two go.
absl::Status MergeFacts(const Value& other, Value& merged) {
  Value extra = other;
  extra.clear_name();
  extra.clear_source_index();
  extra.clear_alias_of();
  const google::protobuf::Reflection& reflection = *Value::GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(extra, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    const std::string ours = PrintField(merged, *field);
    const std::string theirs = PrintField(extra, *field);
    if (ours.empty()) continue;
    if (ours != theirs && field->number() != Value::kShapeFieldNumber) {
      return Error("they differ in ", field->name(), ": ", ours, " and ", theirs);
    }
    reflection.ClearField(&extra, field);
  }
  merged.MergeFrom(extra);
  return absl::OkStatus();
}

// An op that does nothing but give its operand a second name.
bool OnlyRenames(const Op& op) {
  return op.outputs_size() == 1 && op.blocks().empty() && std::ranges::none_of(op.inputs(), &Operand::overwritten);
}

}  // namespace

absl::StatusOr<Merger> Merger::Plan(const std::vector<std::vector<ValueId>>& groups, const ProgramIndex& index) {
  Merger merger(index);
  if (groups.empty()) return merger;
  const std::vector<bool> changing = FindChanging(index);
  for (const std::vector<ValueId>& group : groups) RETURN_IF_ERROR(merger.PlanGroup(group, changing));
  merger.PlanFrees(groups);
  return merger;
}

absl::Status Merger::PlanGroup(std::vector<ValueId> group, const std::vector<bool>& changing) {
  const std::vector<ValueNode>& values = index_->values();
  // The one that stays is the first to have its content.
  std::ranges::stable_sort(group, {}, [&](ValueId id) {
    return std::pair(GivenFromOutside(values[id]) ? kNone : values[id].first_writer,
                     !values[id].facts->alias_of().empty());
  });
  const ValueNode& kept = values[group[0]];
  std::vector<const Value*>& declarations = declarations_.emplace_back();
  if (kept.declared()) declarations.push_back(kept.facts);
  Value facts = *kept.facts;
  for (const ValueId id : absl::MakeSpan(group).subspan(1)) {
    const ValueNode& other = values[id];
    absl::Status status = CheckOneValue(group[0], id, changing, *index_);
    if (status.ok()) status = MergeFacts(*other.facts, facts);
    if (!status.ok()) {
      return Error("cannot merge ", Quoted(kept.name), " (", index_->DescribeOrigin(group[0]), ") and ",
                   Quoted(other.name), " (", index_->DescribeOrigin(id), "): ", status.message());
    }
    if (other.declared()) declarations.push_back(other.facts);
    if (other.declared() && declarations.size() > 1) redundant_.insert(other.facts);
    const Result* write = OnlyWrite(other, *index_);
    const bool is_second_name = write != nullptr && !(write->alias_of().empty() && write->copy_of().empty());
    if (is_second_name && OnlyRenames(*index_->ops()[other.first_writer].op)) {
      redundant_.insert(index_->ops()[other.first_writer].op);
    }
  }
  return absl::OkStatus();
}

// The storage lived until the last of its names was freed, so only that free stays; none, if one name never was.
void Merger::PlanFrees(const std::vector<std::vector<ValueId>>& groups) {
  std::vector<std::vector<const Mention*>> frees(index_->values().size());
  for (const Mention& mention : index_->mentions()) {
    if (mention.frees()) frees[mention.value].push_back(&mention);
  }
  for (const std::vector<ValueId>& group : groups) {
    std::vector<const Mention*> all;
    for (const ValueId value : group) all.insert(all.end(), frees[value].begin(), frees[value].end());
    std::ranges::sort(all);
    if (std::ranges::none_of(group, [&](ValueId value) { return frees[value].empty(); })) all.pop_back();
    for (const Mention* mention : all) {
      redundant_.insert(&google::protobuf::DownCastMessage<Op>(mention->place.message)->frees(mention->place.element));
    }
  }
}

void Merger::Finish(Program& program) const {
  if (declarations_.empty()) return;
  const auto is_redundant = [this](const auto& part) { return redundant_.contains(&part); };
  for (const std::vector<const Value*>& group : declarations_) {
    if (group.empty()) continue;
    Value& kept = Editable(*group[0], program);
    // Plan has made the same merge on a copy, so this one cannot fail.
    for (const Value* other : absl::MakeSpan(group).subspan(1)) MergeFacts(*other, kept).IgnoreError();
    if (kept.alias_of() == kept.name()) kept.clear_alias_of();
  }
  ForEachBlock(program, [&](Program& block) {
    for (Op& op : *block.mutable_ops()) EraseIf(*op.mutable_frees(), is_redundant);
    EraseIf(*block.mutable_values(), is_redundant);
    RemoveOps(block, is_redundant);
  });
  absl::flat_hash_set<std::string> inputs;
  EraseIf(*program.mutable_inputs(), [&](const std::string& name) { return !inputs.insert(name).second; });
}

}  // namespace preflight
