// torch's FullyShardedDataParallel: each unit is one flat parameter, which is gathered and reduced as it is.

#include <algorithm>
#include <utility>

#include "lib/fsdp/simulation/runtime.h"

namespace preflight::fsdp {
namespace {

using Collective = FsdpSchedule::Collective;

constexpr std::string_view kUnshard = "unshard";
constexpr std::string_view kPostBackward = "post_backward";

class Fsdp1 final : public Runtime {
 public:
  Fsdp1(const Model& model, Rank& rank)
      : model_(model),
        settings_(model.settings),
        rank_(rank),
        handles_(model.units.all().size()),
        successors_(ForwardSuccessors(model)),
        first_calls_(handles_.size(), kNone),
        predecessors_(handles_.size(), kNone),
        ends_from_(model.calls.size() + 1) {
    for (int call = static_cast<int>(model.calls.size()) - 1; call >= 0; --call) {
      first_calls_[model.calls[call].unit] = call;
      ends_from_[call] = std::max(ends_from_[call + 1], model.calls[call].backward.end);
    }
    for (int unit = 0; unit < std::ssize(handles_); ++unit) {
      if (successors_[unit] != kNone) predecessors_[successors_[unit]] = unit;
    }
  }

  // Autograd runs later nodes first, and the node that splits the flat parameter was made when that was gathered.
  int PostBackwardAt(int call) const override {
    const int unit = model_.calls[call].unit;
    if (Weights(unit).empty() || call != first_calls_[unit]) return kNone;
    if (!IsTrained(unit)) return model_.calls[call].inputs_need_gradients ? model_.calls[call].backward.end : kNone;
    const bool prefetched = settings_.config.forward_prefetch() && predecessors_[unit] != kNone;
    int position = ends_from_[prefetched ? first_calls_[predecessors_[unit]] : call];
    for (const int weight : Weights(unit)) position = std::max(position, model_.step.weights[weight].gradient_at);
    return position;
  }

  void BeginPass(bool reduces) override {
    reduces_ = reduces;
    rank_.WaitForStream(kRoot, kUnshard, "");
  }

  void PreForward(int unit) override {
    if (Weights(unit).empty()) return;
    Await(unit);
    handles_[unit].ran_forward = true;
    const int next = settings_.config.forward_prefetch() ? successors_[unit] : kNone;
    if (next != kNone && !handles_[next].ran_forward) Gather(next);
  }

  void PostForward(int unit) override {
    if (Weights(unit).empty()) return;
    Handle& handle = handles_[unit];
    if (handle.place == 0) handle.place = finished_.size();
    finished_.push_back(unit);
    handle.awaits_backward = !model_.calls[first_calls_[unit]].backward.empty() || handle.place + 1 < finished_.size();
    if (unit != kRoot && settings_.reshards) Reshard(unit);
  }

  void PreBackward(int unit) override {
    if (Weights(unit).empty() || !std::exchange(handles_[unit].awaits_backward, false)) return;
    handles_[unit].in_backward = true;
    Await(unit);
    if (settings_.config.backward_prefetch() <= FsdpConfig::PRE) PrefetchBefore(unit);
  }

  void PreRecompute(int unit) override {
    if (!handles_[unit].in_backward) PreForward(unit);
  }

  void PostRecompute(int unit) override {
    if (!handles_[unit].in_backward) PostForward(unit);
  }

  void Gradient(int weight, Names gradient) override { rank_[weight].gradient = std::move(gradient); }

  void PostBackward(int unit) override {
    const bool trained = IsTrained(unit);
    handles_[unit].in_backward = false;
    if (trained) Flatten(unit);
    if (reduces_ || settings_.reshards) Reshard(unit);
    if (settings_.config.backward_prefetch() == FsdpConfig::POST) PrefetchBefore(unit);
    if (trained && reduces_) Reduce(unit);
  }

  void EndBackward() override {
    if (reduces_) rank_.WaitForStream(kRoot, "", kPostBackward);
    for (int unit = 0; unit < std::ssize(handles_); ++unit) {
      if (reduces_ || settings_.reshards) Reshard(unit);
      handles_[unit] = {.whole = handles_[unit].whole, .gradient = handles_[unit].gradient};
    }
    finished_.clear();
    if (reduces_) rank_.Log(FsdpEvent::END_BACKWARD, kRoot, "");
  }

 private:
  struct Handle {
    Names whole;
    Names gradient;
    bool ran_forward = false;
    bool awaits_backward = false;
    bool in_backward = false;
    size_t place = 0;  // In `finished_`.
  };

  const std::vector<int>& Weights(int unit) const { return model_.units[unit].weights; }

  bool IsTrained(int unit) const {
    return std::ranges::any_of(Weights(unit),
                               [&](int weight) { return model_.step.weights[weight].gradient_at != kNone; });
  }

  void Gather(int unit) {
    const DType type = settings_.ComputeType(model_.TypeOf(unit));
    const bool casts = type != settings_.ShardType(model_.TypeOf(unit));
    Names& whole = handles_[unit].whole;
    if (!whole.empty()) return;
    const int64_t elements = model_.units[unit].shard_elements;
    const Names shard = {rank_[Weights(unit)[0]].shard};
    whole = shard;
    if (settings_.gathers() || casts) {
      whole = {rank_.NewBuffer(unit, "flat_param.whole", type, elements * settings_.shards)};
      Names results = whole;
      if (settings_.gathers() && casts) results.push_back(rank_.NewBuffer(unit, "cast_shard", type, elements));
      rank_.Run("unshard", unit, shard, results);
      rank_.builder().Free(absl::MakeSpan(results).subspan(1));
    }
    if (settings_.gathers()) rank_.Issue(Collective::ALL_GATHER, unit, type, elements);
    rank_.LogEach(FsdpEvent::ALL_GATHER, unit, Weights(unit), kUnshard);
    for (const int weight : Weights(unit)) rank_[weight].whole = whole[0];
  }

  void Await(int unit) {
    Gather(unit);
    rank_.WaitForStream(unit, "", kUnshard);
  }

  void PrefetchBefore(int unit) {
    const size_t place = handles_[unit].place;
    if (place > 0 && handles_[finished_[place - 1]].awaits_backward) Gather(finished_[place - 1]);
  }

  void Reshard(int unit) {
    Names& whole = handles_[unit].whole;
    if (whole.empty()) return;
    if (whole[0] != rank_[Weights(unit)[0]].shard) rank_.Drop("reshard", unit, whole);
    whole.clear();
    for (const int weight : Weights(unit)) rank_[weight].whole.clear();
    rank_.LogEach(FsdpEvent::RECORD_STREAM, unit, Weights(unit));
    rank_.LogEach(FsdpEvent::FREE, unit, Weights(unit));
  }

  void Flatten(int unit) {
    Names parts;
    for (const int weight : Weights(unit)) {
      if (!rank_[weight].gradient.empty()) parts.push_back(rank_[weight].gradient[0]);
    }
    const Names flat = {rank_.NewBuffer(unit, "flat_param.grad", settings_.ComputeType(model_.TypeOf(unit)),
                                        model_.units[unit].flat_elements, Weights(unit)[0])};
    rank_.Run("pack_gradients", unit, parts, flat);
    for (const int weight : Weights(unit)) rank_.builder().Free(std::exchange(rank_[weight].gradient, {}));
    rank_.Accumulate(unit, flat, handles_[unit].gradient);
  }

  void Reduce(int unit) {
    const DType own = model_.TypeOf(unit);
    const DType type = settings_.ReduceType(own);
    const int64_t elements = model_.units[unit].shard_elements;
    const int first = Weights(unit)[0];
    Names gradient = std::exchange(handles_[unit].gradient, {});
    const bool pads = elements * settings_.shards != model_.units[unit].flat_elements;
    if (pads || type != settings_.ComputeType(own))
      rank_.Cast(unit, type, elements * settings_.shards, first, gradient);
    if (settings_.gathers()) {
      const Names shard = {rank_.NewBuffer(unit, "grad_shard", type, elements, first)};
      rank_.Run("reduce_scatter", unit, gradient, shard);
      rank_.Issue(Collective::REDUCE_SCATTER, unit, type, elements);
      rank_.builder().Free(std::exchange(gradient, shard));
    }
    if (settings_.replicas > 0) {
      rank_.Run("all_reduce", unit, gradient, {}).mutable_inputs(0)->set_overwritten(true);
      rank_.Issue(Collective::ALL_REDUCE, unit, type, elements);
    }
    if (type != settings_.ShardType(own)) rank_.Cast(unit, settings_.ShardType(own), elements, first, gradient);
    rank_.KeepGradientShard(unit, Weights(unit), gradient);
    rank_.WaitForStream(unit, kPostBackward, "");
    rank_.LogEach(FsdpEvent::REDUCE, unit, Weights(unit), kPostBackward);
  }

  const Model& model_;
  const Settings& settings_;
  Rank& rank_;
  std::vector<Handle> handles_;
  const std::vector<int> successors_;
  std::vector<int> first_calls_;
  std::vector<int> predecessors_;
  std::vector<int> ends_from_;  // By call: where the backward pass of it and of all later ones has ended.
  std::vector<int> finished_;   // Units, as their forward passes ended.
  bool reduces_ = true;
};

}  // namespace

std::unique_ptr<Runtime> NewFsdp1(const Model& model, Rank& rank) { return std::make_unique<Fsdp1>(model, rank); }

}  // namespace preflight::fsdp
