#include "lib/fsdp/simulation/units.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "lib/base/wording.h"
#include "lib/program/value.h"

namespace preflight::fsdp {
namespace {

constexpr int kFlatAlignmentBytes = 16;

std::string_view Parent(std::string_view path) {
  const size_t dot = path.rfind('.');
  return dot == std::string_view::npos ? "" : path.substr(0, dot);
}

int64_t RoundUp(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

// The paths of the wrapped modules other than the root, each before those inside it.
std::vector<std::string_view> WrappedModules(const Step& step, Settings& settings) {
  std::vector<std::string_view> modules;
  absl::flat_hash_map<std::string_view, int64_t> unwrapped_elements;
  for (const Weight& weight : step.weights) {
    for (const std::string_view name : weight.names) {
      for (size_t dot = name.find('.', 1); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
        if (unwrapped_elements.try_emplace(name.substr(0, dot)).second) modules.push_back(name.substr(0, dot));
      }
      unwrapped_elements[Parent(name)] += weight.elements;
    }
  }
  std::vector<std::string_view> wrapped;
  for (const std::string_view path : modules | std::views::reverse) {
    const int64_t elements = unwrapped_elements[path];
    const bool large = settings.config.has_wrap_min_elements() && elements >= settings.config.wrap_min_elements();
    if (settings.wrap.AreFoundIn(path) || (large && !IsNeverCalled(step.index->program(), path))) {
      wrapped.push_back(path);
    } else {
      unwrapped_elements[Parent(path)] += elements;
    }
  }
  std::ranges::reverse(wrapped);
  return wrapped;
}

}  // namespace

std::string Unit::Describe() const { return path.empty() ? "the root unit" : "unit " + Quoted(path); }

Units::Units(const Step& step, Settings& settings) : units_(1) {
  for (const std::string_view path : WrappedModules(step, settings)) {
    const int parent = Around(path);
    by_path_[path] = static_cast<int>(units_.size());
    units_.push_back({.path = std::string(path), .parent = parent, .depth = units_[parent].depth + 1});
  }
  for (const Weight& weight : step.weights) {
    int unit = Around(Parent(weight.name()));
    for (const std::string_view name : weight.names) unit = Common(unit, Around(Parent(name)));
    units_[unit].weights.push_back(static_cast<int>(of_weight_.size()));
    of_weight_.push_back(unit);
  }
  for (Unit& unit : units_) Measure(step, settings, unit);
}

void Units::Measure(const Step& step, const Settings& settings, Unit& unit) const {
  const bool aligns = settings.config.use_orig_params();
  for (const int number : unit.weights) {
    const Weight& weight = step.weights[number];
    const int alignment = aligns ? kFlatAlignmentBytes * 8 / BitsPerElement(settings.ComputeType(weight.dtype())) : 1;
    unit.elements += weight.elements;
    unit.flat_elements = RoundUp(unit.flat_elements, alignment) + weight.elements;
    unit.shard_elements += ShardElements(weight, settings.shards);
  }
  if (!settings.flat) return;
  if (aligns)
    unit.flat_elements = RoundUp(unit.flat_elements, settings.gathers() ? settings.shards : settings.replicas);
  unit.shard_elements = RoundUp(unit.flat_elements, settings.shards) / settings.shards;
}

int Units::Around(std::string_view path) const {
  for (; !path.empty(); path = Parent(path)) {
    if (const auto unit = by_path_.find(path); unit != by_path_.end()) return unit->second;
  }
  return kRoot;
}

int Units::Common(int a, int b) const {
  while (a != b) {
    int& deeper = units_[a].depth > units_[b].depth ? a : b;
    deeper = units_[deeper].parent;
  }
  return a;
}

std::vector<int64_t> ShardDims(const Weight& weight, int shards) {
  std::vector<int64_t> dims = weight.dims;
  if (!dims.empty()) dims[0] = RoundUp(dims[0], shards) / shards;
  return dims;
}

int64_t ShardElements(const Weight& weight, int shards) {
  const std::vector<int64_t> dims = ShardDims(weight, shards);
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

bool IsNeverCalled(const Program& program, std::string_view path) {
  return std::ranges::any_of(program.metadata(),
                             [&](const Property& note) { return note.key() == "never_called" && note.text() == path; });
}

}  // namespace preflight::fsdp
