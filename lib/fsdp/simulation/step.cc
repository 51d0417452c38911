#include "lib/fsdp/simulation/step.h"

#include <algorithm>
#include <ranges>

#include "lib/base/checked.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/program/value.h"

namespace preflight::fsdp {
namespace {

// With the padding of any world size. Sums and sizes in bytes then stay inside 64 bits.
constexpr int64_t kMostElements = int64_t{1} << 56;

absl::Status CheckModelled(const ProgramIndex& index) {
  const Program& program = index.program();
  if (!program.opsets().empty() || program.dialect() == Program::PADDLE || program.dialect() == Program::PIR) {
    return Error("FSDP wraps PyTorch modules, and this program is ", program.opsets().empty() ? "Paddle's" : "ONNX's");
  }
  for (OpId id = 0; id < std::ssize(index.ops()); ++id) {
    const Op& op = *index.ops()[id].op;
    if (absl::StrContains(op.domain(), "c10d")) {
      return Error(index.DescribeOp(id), " communicates; tensor and pipeline parallelism are not modelled");
    }
    if (!op.blocks().empty()) {
      return Error(index.DescribeOp(id), " is control flow, which is not modelled; beware that a unit which only some ",
                   "ranks run hangs the job");
    }
  }
  return absl::OkStatus();
}

absl::Status FindWeights(Settings& settings, Step& step) {
  std::optional<int64_t> total = 0;
  for (const ValueId id : step.index->blocks()[kOutermost].values) {
    const Value& value = *step.index->values()[id].facts;
    if (!value.has_parameter()) continue;
    int& number = step.uses[step.storages.Of(id)].weight;
    if (number == kNone) {
      const std::optional<std::vector<int64_t>> dims = DimsOfShape(value.shape());
      if (!dims || std::ranges::count(*dims, -1) > 0 || BitsPerElement(value.dtype()) < 8) {
        return Error("parameter ", Quoted(value.name()), " needs a known shape and type, and is ", TypeText(value));
      }
      std::optional<int64_t> elements = 1;
      for (const int64_t size : *dims) elements = CheckedMultiply(elements, std::max<int64_t>(size, 1));
      total = CheckedAdd(total, CheckedMultiply(CheckedAdd(elements, 16), settings.shards));
      if (!total || *total > kMostElements)
        return Error("the parameters are too large to count, at ", Quoted(value.name()));
      number = static_cast<int>(step.weights.size());
      step.weights.push_back({.value = &value,
                              .dims = *dims,
                              .elements = std::ranges::count(*dims, 0) > 0 ? 0 : *elements,
                              .trainable = !value.parameter().has_trainable() || value.parameter().trainable()});
    }
    step.weights[number].names.push_back(value.name());
    if (settings.frozen.AreFoundIn(value.name())) step.weights[number].trainable = false;
  }
  return step.weights.empty() ? Error("the program has no parameters") : absl::OkStatus();
}

// A joint graph mixes the two passes, and a recording may have several of each.
void SplitOps(Step& step) {
  std::vector<OpId> backward;
  Op::Role last = Op::FORWARD;
  for (OpId id = 0; id < std::ssize(step.index->ops()); ++id) {
    const Op::Role role = step.index->ops()[id].op->role();
    if (role == Op::OPTIMIZER || role == Op::LEARNING_RATE) {
      step.update.push_back(id);
      continue;
    }
    if (step.index->program().eager() && last == Op::BACKWARD && role != Op::BACKWARD) ++step.passes;
    last = role;
    if (step.passes == 1) (role == Op::BACKWARD ? backward : step.pass).push_back(id);
  }
  step.backward_start = step.size();
  step.pass.insert(step.pass.end(), backward.begin(), backward.end());
}

// Returns the values that are the gradients of trainable parameters, and whether any other parameter has one.
std::pair<std::vector<bool>, bool> MarkGradients(Step& step) {
  std::vector<bool> wanted(step.uses.size());
  bool any_frozen = false;
  for (ValueId id = 0; id < std::ssize(wanted); ++id) {
    const std::string& original = step.index->values()[id].facts->gradient_of();
    const int weight = original.empty() ? kNone : step.UseOf(step.Find(original)).weight;
    if (weight == kNone) continue;
    step.uses[step.storages.Of(id)].gradient_of = weight;
    wanted[id] = step.weights[weight].trainable;
    any_frozen |= !wanted[id];
  }
  return {wanted, any_frozen};
}

// Returns the storages that the dropped ops touched.
std::vector<bool> DropNeedlessBackwardOps(std::vector<bool> needed, Step& step) {
  std::vector<bool> needed_storage(needed.size());
  for (ValueId id = 0; id < std::ssize(needed); ++id) {
    if (needed[id]) needed_storage[step.storages.Of(id)] = true;
  }
  std::vector<bool> relieved(needed.size());
  for (int position = step.size() - 1; position >= step.backward_start; --position) {
    const absl::Span<const Mention> mentions = step.index->OwnMentions(step.pass[position]);
    const bool keep = std::ranges::any_of(mentions, [&](const Mention& mention) {
      const bool overwrites = mention.reads() && mention.operand() != nullptr && mention.operand()->overwritten();
      return mention.writes() ? needed[mention.value] : overwrites && needed_storage[step.storages.Of(mention.value)];
    });
    for (const Mention& mention : mentions) {
      const ValueId storage = step.storages.Of(mention.value);
      if (!keep) relieved[storage] = true;
      if (keep && mention.reads()) needed[mention.value] = needed_storage[storage] = true;
    }
    if (!keep) step.pass[position] = kNone;
  }
  std::erase(step.pass, kNone);
  return relieved;
}

bool IsWithin(std::string_view path, std::string_view module) {
  return path.starts_with(module) && (path.size() == module.size() || path[module.size()] == '.');
}

// Python keeps a module's argument until the module returns. `maker` is the path of the module that made the value.
int EndOfCallee(const Step& step, std::string_view maker, int position) {
  const std::string_view reader = step.OpAt(position).module();
  size_t dot = reader.find('.');
  while (dot != std::string_view::npos && IsWithin(maker, reader.substr(0, dot))) dot = reader.find('.', dot + 1);
  const std::string_view callee = reader.substr(0, dot);
  if (callee.empty() || IsWithin(maker, callee)) return position;
  while (position + 1 < step.backward_start && IsWithin(step.OpAt(position + 1).module(), callee)) ++position;
  return position;
}

void FindEnds(const std::vector<bool>& relieved, Step& step) {
  for (int position = 0; position < step.size(); ++position) {
    for (const Mention& mention : step.index->OwnMentions(step.pass[position])) {
      const ValueId storage = step.storages.Of(mention.value);
      StorageUse& use = step.uses[storage];
      const bool trained = use.gradient_of != kNone && step.weights[use.gradient_of].trainable;
      if (trained && mention.writes()) step.weights[use.gradient_of].gradient_at = position + 1;
      const bool dies_at_last_use = !relieved.empty() && (relieved[storage] || use.gradient_of != kNone);
      if (trained || mention.frees() == dies_at_last_use) continue;
      const OpId maker = step.index->values()[mention.value].first_writer;
      const bool is_argument = dies_at_last_use && maker != kNone && position < step.backward_start;
      use.freed_after = std::max(
          use.freed_after, is_argument ? EndOfCallee(step, step.index->ops()[maker].op->module(), position) : position);
    }
  }
}

}  // namespace

absl::StatusOr<Step> TakeApart(const ProgramIndex& index, Settings& settings) {
  RETURN_IF_ERROR(CheckModelled(index));
  Step step(index);
  RETURN_IF_ERROR(FindWeights(settings, step));
  SplitOps(step);
  const auto [gradients, any_frozen] = MarkGradients(step);
  FindEnds(any_frozen ? DropNeedlessBackwardOps(gradients, step) : std::vector<bool>(), step);
  if (std::ranges::none_of(step.weights,
                           [&](const Weight& weight) { return weight.gradient_at > step.backward_start; })) {
    return Error(any_frozen ? "every parameter is frozen"
                            : "the program has no backward pass that gives a parameter a gradient; record a step with "
                              "preflight.capture, or export a joint graph");
  }
  return step;
}

}  // namespace preflight::fsdp
