#include "lib/program/cut.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/program/edit.h"
#include "lib/program/selection.h"
#include "lib/program/storage.h"
#include "lib/program/value.h"

namespace preflight {
namespace {

template <typename Names>
absl::StatusOr<std::vector<ValueId>> FindAll(const Names& names, const ProgramIndex& index) {
  std::vector<ValueId> found;
  for (const std::string& name : names) {
    const ValueId value = index.Find(kOutermost, name);
    if (value == kNone) {
      const auto inner = std::ranges::find(index.values(), name, &ValueNode::name);
      if (inner == index.values().end()) {
        return Error("the program has no value ", Quoted(name), index.SuggestName(kOutermost, name));
      }
      return Error(Quoted(name), " is inside ", index.DescribeBlock(inner->block),
                   ", and a cut can only go through the outermost block");
    }
    found.push_back(value);
  }
  return found;
}

absl::Status CheckDistinct(std::vector<std::string> names) {
  std::ranges::sort(names);
  const auto twice = std::ranges::adjacent_find(names);
  return twice == names.end() ? absl::OkStatus() : Error(Quoted(*twice), " is given twice");
}

// Walks the outermost block backwards, and keeps each op that has a part in a value that is still needed.
class Slicer {
 public:
  Slicer(const ProgramIndex& index, const std::vector<ValueId>& inputs)
      : index_(index),
        storages_(index),
        given_(index.values().size()),
        used_(index.values().size()),
        needed_(index.values().size()),
        needed_in_storage_(index.values().size()),
        kept_(index.ops().size()) {
    for (const ValueId input : inputs) given_[input] = true;
  }

  absl::Status Slice(const std::vector<ValueId>& outputs) {
    for (const ValueId output : outputs) Need(output);
    for (const OpId op : index_.blocks()[kOutermost].ops | std::views::reverse) {
      if (Contributes(op)) RETURN_IF_ERROR(Keep(op));
    }
    return absl::OkStatus();
  }

  bool used(ValueId value) const { return used_[value]; }
  // The part reads the content that the value has before the program runs.
  bool needed_at_start(ValueId value) const { return needed_[value]; }
  bool kept(OpId op) const { return kept_[op]; }

 private:
  bool IsOuter(ValueId value) const { return index_.values()[value].block == kOutermost; }

  void SetNeeded(ValueId value, bool needed) {
    if (needed_[value] != needed) needed_in_storage_[storages_.Of(value)] += needed ? 1 : -1;
    needed_[value] = needed;
  }

  void Need(ValueId value) {
    used_[value] = true;
    if (!given_[value]) SetNeeded(value, true);
  }

  bool Mutates(const Mention& mention) const {
    if (const Operand* operand = mention.operand()) return operand->overwritten();
    const ValueNode& value = index_.values()[mention.value];
    return mention.writes() && (value.writes > 1 || value.is_input || IsPersistent(*value.facts));
  }

  bool Contributes(OpId op) const {
    return std::ranges::any_of(index_.AllMentions(op), [&](const Mention& mention) {
      if (mention.writes() && needed_[mention.value]) return true;
      if (!Mutates(mention)) return false;
      // An input that the op changes in place after the cut point is still the part's own affair.
      const bool changes_input = given_[mention.value] && used_[mention.value] && !mention.writes() &&
                                 op > index_.values()[mention.value].last_writer;
      return changes_input || needed_in_storage_[storages_.Of(mention.value)] > 0;
    });
  }

  absl::Status Keep(OpId op) {
    kept_[op] = true;
    // A write inside a block may not happen, even if the op lists it among its results, as Paddle's do.
    absl::flat_hash_set<ValueId> maybe_written;
    for (const Mention& mention : index_.AllMentions(op)) {
      if (mention.writes() && mention.block != kOutermost) maybe_written.insert(mention.value);
    }
    for (const Mention& mention : index_.OwnMentions(op)) {
      if (mention.writes() && !maybe_written.contains(mention.value)) SetNeeded(mention.value, false);
    }
    for (const Mention& mention : index_.AllMentions(op)) {
      if (!IsOuter(mention.value) || mention.frees()) continue;
      const ValueNode& value = index_.values()[mention.value];
      const bool nested_write = mention.writes() && mention.block != kOutermost;
      if (given_[mention.value] && (nested_write || (mention.reads() && op <= value.last_writer))) {
        return Error(Quoted(value.name), " as an input means its last write, by ", index_.DescribeOp(value.last_writer),
                     ", but the part needs ", index_.DescribeOp(op), ", which uses it before that");
      }
      if (mention.reads()) Need(mention.value);
    }
    return absl::OkStatus();
  }

  const ProgramIndex& index_;
  const Storages storages_;
  std::vector<bool> given_;
  std::vector<bool> used_;
  std::vector<bool> needed_;
  std::vector<int> needed_in_storage_;
  std::vector<bool> kept_;  // Set for ops of the outermost block only.
};

// Everything inside a kept op or a function stays as it is.
Selection SelectWhole(const Slicer& slicer, const ProgramIndex& index) {
  Selection selection = {.ops = std::vector<bool>(index.ops().size()),
                         .values = std::vector<bool>(index.values().size())};
  std::vector<bool> block_kept(index.blocks().size());
  for (BlockId id = 1; id < std::ssize(block_kept); ++id) {
    const BlockNode& block = index.blocks()[id];
    const bool outermost_op = block.owner != kNone && block.parent == kOutermost;
    block_kept[id] = block.parent == kNone || (outermost_op ? slicer.kept(block.owner) : block_kept[block.parent]);
  }
  for (OpId op = 0; op < std::ssize(selection.ops); ++op) {
    selection.ops[op] = slicer.kept(op) || block_kept[index.ops()[op].block];
  }
  for (ValueId value = 0; value < std::ssize(selection.values); ++value) {
    selection.values[value] = block_kept[index.values()[value].block];
  }
  return selection;
}

// The scale and zero point of a kept value, where an op makes them, and `slicer` has not kept that op.
std::vector<ValueId> MissingQuantization(const Slicer& slicer, const ProgramIndex& index) {
  std::vector<ValueId> missing;
  for (const ValueId id : index.blocks()[kOutermost].values) {
    const ValueNode& value = index.values()[id];
    if (!slicer.used(id) && (value.writes == 0 || !slicer.kept(value.last_writer))) continue;
    for (const Value::Quantization& parameter : value.facts->quantization()) {
      const ValueId holder = index.Find(kOutermost, parameter.value());
      if (holder != kNone && !slicer.used(holder)) missing.push_back(holder);
    }
  }
  return missing;
}

// An op that is kept for one result may have another that is now an input. That result gets a name of its own.
std::vector<std::pair<const Result*, Value>> DivertWritesToInputs(const std::vector<ValueId>& inputs,
                                                                  const Selection& selection,
                                                                  const ProgramIndex& index) {
  std::vector<std::pair<const Result*, Value>> diverted;
  FreshNames fresh;
  fresh.Avoid(index);
  const absl::flat_hash_set<ValueId> given(inputs.begin(), inputs.end());
  for (const OpId op : index.blocks()[kOutermost].ops) {
    for (const Mention& mention : index.OwnMentions(op)) {
      if (!selection.ops[op] || !mention.writes() || !given.contains(mention.value)) continue;
      Value unused = *index.values()[mention.value].facts;
      unused.clear_source_index();
      unused.set_name(fresh.Make(index.values()[mention.value].name, "_unused"));
      diverted.emplace_back(mention.result(), std::move(unused));
    }
  }
  return diverted;
}

}  // namespace

absl::Status CutProgram(const Cut& cut, const ProgramIndex& index, Program& program, Findings& findings) {
  RETURN_IF_ERROR(CheckDistinct(cut.inputs));
  RETURN_IF_ERROR(CheckDistinct(cut.outputs));
  ASSIGN_OR_RETURN(const std::vector<ValueId> inputs, FindAll(cut.inputs, index));
  ASSIGN_OR_RETURN(const std::vector<ValueId> outputs,
                   cut.outputs.empty() ? FindAll(program.outputs(), index) : FindAll(cut.outputs, index));
  if (outputs.empty()) return Error("the program has no outputs, so --inputs needs --outputs");
  for (const ValueId id : outputs) {
    const ValueNode& value = index.values()[id];
    if (value.writes == 0 && !value.is_input && !IsPersistent(*value.facts) && value.facts->alias_of().empty()) {
      return Error(Quoted(value.name), " is declared, but nothing writes it");
    }
  }

  std::vector<ValueId> wanted = outputs;
  std::optional<Slicer> slicer;
  for (size_t sliced = 0; sliced < wanted.size();) {
    sliced = wanted.size();
    RETURN_IF_ERROR(slicer.emplace(index, inputs).Slice(wanted));
    std::ranges::copy(MissingQuantization(*slicer, index), std::back_inserter(wanted));
  }

  Selection selection = SelectWhole(*slicer, index);
  selection.inputs = inputs;
  selection.outputs = outputs;
  std::vector<std::string> unused;
  std::vector<std::string> added;
  for (const ValueId input : inputs) {
    if (!slicer->used(input)) unused.emplace_back(index.values()[input].name);
  }
  for (const std::string& name : program.inputs()) {
    const ValueId input = index.Find(kOutermost, name);
    if (!slicer->needed_at_start(input)) continue;
    selection.inputs.push_back(input);
    if (!inputs.empty() && !IsPersistent(*index.values()[input].facts)) added.push_back(name);
  }
  if (!unused.empty()) findings.Warning("unused-inputs", "the outputs do not depend on ", QuotedList(unused));
  if (!added.empty()) findings.Warning("added-inputs", "the part also needs ", QuotedList(added), " as input");
  if (!program.training().empty() || !program.assignments().empty()) {
    findings.Warning("dropped-training",
                     "the training code and the stores into state are for the whole program, so the part has none");
  }

  std::vector<std::pair<const Result*, Value>> diverted = DivertWritesToInputs(inputs, selection, index);
  KeepOnly(selection, index, program);
  for (auto& [result, value] : diverted) {
    Editable(*result, program).set_value(value.name());
    *program.add_values() = std::move(value);
  }
  return absl::OkStatus();
}

absl::Status CheckIsNotCut(const std::string& output, const ProgramIndex& index) {
  const auto is_value = [&](std::string_view name) { return index.Find(kOutermost, name) != kNone; };
  const std::vector<std::string_view> names = absl::StrSplit(output, ',');
  if (!is_value(output) && !std::ranges::all_of(names, is_value)) return absl::OkStatus();
  return Error("--output is the file to write, and ", Quoted(output), " names a value; did you mean --outputs? ",
               "For a file of that name, write ./", Printable(output));
}

}  // namespace preflight
