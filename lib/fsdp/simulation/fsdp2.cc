// torch's fully_shard: each parameter is sharded by rows, and collectives go through buffers of their own.

#include <algorithm>
#include <utility>

#include "lib/fsdp/simulation/runtime.h"
#include "lib/program/value.h"

namespace preflight::fsdp {
namespace {

using Collective = FsdpSchedule::Collective;

constexpr std::string_view kCopyIn = "all_gather_copy_in";
constexpr std::string_view kAllGather = "all_gather";
constexpr std::string_view kReduceScatter = "reduce_scatter";
constexpr std::string_view kAllReduce = "all_reduce";

// A buffer that is kept until another stream has passed a marker.
struct InFlight {
  int unit = kRoot;
  Names buffer;
  std::string marker;
};

class Fsdp2 final : public Runtime {
 public:
  Fsdp2(const Model& model, Rank& rank)
      : model_(model),
        settings_(model.settings),
        rank_(rank),
        groups_(model.units.all().size()),
        successors_(ForwardSuccessors(model)),
        accumulated_(model.step.weights.size()) {}

  // Its hook sits on the inputs that need a gradient.
  int PostBackwardAt(int call) const override {
    return model_.calls[call].inputs_need_gradients ? model_.calls[call].backward.end : kNone;
  }

  void BeginPass(bool reduces) override {
    reduces_ = reduces;
    rank_.WaitForStream(kRoot, kCopyIn, "");
    rank_.WaitForStream(kRoot, kAllGather, "");
  }

  void PreForward(int unit) override {
    if (Weights(unit).empty()) return;
    StartGather(unit);
    FinishGather(unit, true);
    if (settings_.config.forward_prefetch() && successors_[unit] != kNone) StartGather(successors_[unit]);
  }

  void PostForward(int unit) override {
    if (!Weights(unit).empty()) {
      if (unit == kRoot ? settings_.reshards_root : settings_.reshards) Reshard(unit);
      groups_[unit].places.push_back(finished_.size());
      finished_.push_back(unit);
    }
    if (unit == kRoot) ReleaseGathered(last_gathered_);
  }

  void PreBackward(int unit) override {
    Group& group = groups_[unit];
    if (Weights(unit).empty() || std::exchange(group.phase, Phase::kInBackward) == Phase::kInBackward) return;
    StartGather(unit);
    FinishGather(unit, false);
    if (group.places.empty()) return;
    if (group.places.back() > 0) StartGather(finished_[group.places.back() - 1]);
    group.places.pop_back();
  }

  void PreRecompute(int unit) override {
    if (Weights(unit).empty()) return;
    if (groups_[unit].phase == Phase::kIdle) {
      if (recomputation_root_ == kNone) recomputation_root_ = unit;
      PreForward(unit);
    } else if (settings_.changes.gathers_to_recompute) {
      StartGather(unit);
      FinishGather(unit, false);
    }
  }

  void PostRecompute(int unit) override {
    if (unit != recomputation_root_) return;
    recomputation_root_ = kNone;
    ReleaseGathered(last_gathered_);
  }

  void Gradient(int weight, Names gradient) override {
    const int unit = model_.units.OfWeight(weight);
    const DType own = WeightAt(weight).dtype();
    // A wider type is left to the addition or to the copy for the reduction, where one of them follows.
    const bool defers = BitsPerElement(settings_.ReduceType(own)) > BitsPerElement(settings_.ComputeType(own)) &&
                        (reduces_ || !rank_[weight].gradient.empty());
    if (settings_.changes.widens_gradients && settings_.ReduceType(own) != settings_.ComputeType(own) && !defers) {
      rank_.Cast(unit, settings_.ReduceType(own), WeightAt(weight).elements, weight, gradient);
    }
    rank_.Accumulate(unit, std::move(gradient), rank_[weight].gradient);
  }

  void PostBackward(int unit) override {
    groups_[unit].phase = Phase::kDone;
    std::vector<int> with_gradient;
    for (const int weight : Weights(unit)) {
      Names& sum = accumulated_[weight];
      if (!sum.empty()) rank_.Accumulate(unit, std::exchange(rank_[weight].gradient, {}), sum);
      if (reduces_ && !sum.empty()) rank_[weight].gradient = std::exchange(sum, {});
      if (!rank_[weight].gradient.empty()) with_gradient.push_back(weight);
    }
    Reshard(unit);
    if (reduces_ && (!with_gradient.empty() || settings_.changes.always_frees_reduced)) Release(last_reduced_, {""});
    if (with_gradient.empty()) return;
    reduces_ ? Reduce(unit, with_gradient) : KeepInReduceType(unit, with_gradient);
  }

  void EndBackward() override {
    for (int unit = 0; unit < std::ssize(groups_); ++unit) {
      Group& group = groups_[unit];
      if (group.phase != Phase::kDone) PostBackward(unit);
      if (!group.reduced.marker.empty()) rank_.Log(FsdpEvent::WAIT, unit, group.reduced.marker);
      rank_.Drop("release", unit, group.reduced.buffer);
      // A prefetch that nobody needed.
      if (group.gathering) Release(group.gathered, {""});
      group = {.whole = group.whole};
    }
    finished_.clear();
    recomputation_root_ = kNone;
    ReleaseGathered(last_gathered_);
    Release(last_reduced_, {""});
    if (reduces_) rank_.Log(FsdpEvent::END_BACKWARD, kRoot, "");
  }

 private:
  enum class Phase : uint8_t { kIdle, kInBackward, kDone };

  struct Group {
    Phase phase = Phase::kIdle;
    bool gathering = false;
    bool whole = false;
    InFlight gathered;
    InFlight reduced;
    std::vector<size_t> places;  // In `finished_`.
  };

  const std::vector<int>& Weights(int unit) const { return model_.units[unit].weights; }
  const Weight& WeightAt(int weight) const { return model_.step.weights[weight]; }
  int64_t Shard(int weight) const { return ShardElements(WeightAt(weight), settings_.shards); }

  void Release(InFlight& held, std::initializer_list<std::string_view> waiters) {
    if (held.buffer.empty()) return;
    for (const std::string_view stream : waiters) rank_.Log(FsdpEvent::WAIT, held.unit, held.marker, stream);
    rank_.Log(FsdpEvent::RELEASE, held.unit, held.buffer[0]);
    rank_.Drop("release", held.unit, held.buffer);
  }

  void ReleaseGathered(InFlight& held) { Release(held, {kCopyIn, kAllGather}); }

  void StartGather(int unit) {
    Group& group = groups_[unit];
    if (group.whole || std::exchange(group.gathering, true) || settings_.shards == 1) return;
    DType type = settings_.ComputeType(model_.TypeOf(unit));
    Names shards;
    int64_t bytes = 0;
    int64_t cast_elements = 0;
    for (const int weight : Weights(unit)) {
      const DType own = WeightAt(weight).dtype();
      shards.push_back(rank_[weight].shard);
      bytes += Shard(weight) * BitsPerElement(settings_.ComputeType(own)) / 8;
      if (settings_.ComputeType(own) != type) type = UINT8;
      if (settings_.ComputeType(own) != settings_.ShardType(own)) cast_elements += Shard(weight);
    }
    const int64_t elements = bytes * 8 / BitsPerElement(type);
    const std::string buffer = rank_.NewBuffer(unit, "all_gather", type, elements * settings_.shards);
    Names results = {buffer};
    if (cast_elements > 0) results.push_back(rank_.NewBuffer(unit, "cast_shards", type, cast_elements));
    rank_.Run("all_gather", unit, shards, results);
    rank_.builder().Free(absl::MakeSpan(results).subspan(1));
    rank_.Issue(Collective::ALL_GATHER, unit, type, elements);
    rank_.Log(FsdpEvent::ALLOCATE, unit, buffer, kCopyIn);
    rank_.WaitForStream(unit, kAllGather, kCopyIn);
    rank_.Log(FsdpEvent::WRITE, unit, buffer, kAllGather);
    group.gathered = {unit, {buffer}, rank_.Record(unit, kAllGather)};
  }

  // In the forward pass the buffer is kept a while, so that the next all-gather need not wait for this copy.
  void FinishGather(int unit, bool forward) {
    Group& group = groups_[unit];
    if (!std::exchange(group.gathering, false)) return;
    if (forward && settings_.changes.frees_gathered_early) ReleaseGathered(last_gathered_);
    InFlight gathered = std::exchange(group.gathered, {});
    Names wholes;
    for (const int weight : Weights(unit)) {
      wholes.push_back(rank_.NewBuffer(kRoot, WeightAt(weight).name() + ".whole",
                                       settings_.ComputeType(WeightAt(weight).dtype()),
                                       Shard(weight) * settings_.shards));
      rank_[weight].whole = wholes.back();
    }
    if (gathered.buffer.empty()) {
      CopyOwnShards(unit);
    } else {
      rank_.Run("unshard", unit, gathered.buffer, wholes);
    }
    group.whole = true;
    if (forward) ReleaseGathered(last_gathered_);
    if (!gathered.buffer.empty()) {
      rank_.Log(FsdpEvent::WAIT, unit, gathered.marker);
      rank_.Log(FsdpEvent::READ, unit, gathered.buffer[0]);
      gathered.marker = rank_.Record(unit, "");
    }
    rank_.LogEach(FsdpEvent::ALL_GATHER, unit, Weights(unit));
    if (forward) last_gathered_ = std::exchange(gathered, {});
    ReleaseGathered(gathered);
  }

  // A rank that has all of each parameter copies one at a time. A cast one stays until the next has been cast.
  void CopyOwnShards(int unit) {
    Names cast;
    for (const int weight : Weights(unit)) {
      const DType own = WeightAt(weight).dtype();
      Names source = {rank_[weight].shard};
      if (settings_.ComputeType(own) != settings_.ShardType(own) && !settings_.changes.copies_less_alone) {
        source = {rank_.NewBuffer(unit, "cast_shard", settings_.ComputeType(own), Shard(weight))};
        rank_.Run("cast", unit, {rank_[weight].shard}, source);
        rank_.builder().Free(std::exchange(cast, source));
      }
      rank_.Run("unshard", unit, source, {rank_[weight].whole});
    }
    rank_.builder().Free(cast);
  }

  void Reshard(int unit) {
    if (!std::exchange(groups_[unit].whole, false)) return;
    Names wholes;
    for (const int weight : Weights(unit)) wholes.push_back(std::exchange(rank_[weight].whole, ""));
    rank_.Drop("reshard", unit, wholes);
    rank_.LogEach(FsdpEvent::FREE, unit, Weights(unit));
  }

  void KeepInReduceType(int unit, const std::vector<int>& weights) {
    for (const int weight : weights) {
      const DType own = WeightAt(weight).dtype();
      if (settings_.changes.widens_gradients || settings_.ReduceType(own) == settings_.ComputeType(own)) continue;
      rank_.Cast(unit, settings_.ReduceType(own), WeightAt(weight).elements, weight, rank_[weight].gradient);
      accumulated_[weight] = std::exchange(rank_[weight].gradient, {});
    }
  }

  void Reduce(int unit, const std::vector<int>& weights) {
    const DType own = WeightAt(weights[0]).dtype();
    const DType type = settings_.ReduceType(own);
    int64_t elements = 0;
    Names gradients;
    for (const int weight : weights) {
      elements += Shard(weight);
      gradients.push_back(rank_[weight].gradient[0]);
    }
    const bool in_place = settings_.changes.copies_less_alone && settings_.shards == 1 && settings_.replicas == 0;
    // Otherwise the result is cast or added to another, and freed there.
    const bool result_is_kept = type == settings_.ShardType(own) && rank_[weights[0]].gradient_shard.empty();
    const Names input = {
        rank_.NewBuffer(unit, "reduce_scatter", type, elements * settings_.shards, in_place ? weights[0] : kNone)};
    rank_.Run("pack_gradients", unit, gradients, input);
    for (const int weight : weights) rank_.builder().Free(std::exchange(rank_[weight].gradient, {}));
    rank_.Log(FsdpEvent::ALLOCATE, unit, input[0]);
    rank_.WaitForStream(unit, kReduceScatter, "");
    rank_.Log(FsdpEvent::READ, unit, input[0], kReduceScatter);
    last_reduced_ = {unit, input, rank_.Record(unit, kReduceScatter)};

    Names shard = input;
    if (!in_place) {
      shard = {rank_.NewBuffer(unit, "grad_shard", type, elements, weights[0])};
      rank_.Run("reduce_scatter", unit, input, shard);
    } else if (result_is_kept) {
      last_reduced_ = {};
    }
    if (settings_.shards > 1) rank_.Issue(Collective::REDUCE_SCATTER, unit, type, elements);
    const std::string_view stream = settings_.replicas > 0 ? kAllReduce : kReduceScatter;
    InFlight& reduced = groups_[unit].reduced;
    if (settings_.replicas > 0) {
      rank_.WaitForStream(unit, kAllReduce, kReduceScatter);
      rank_.Run("all_reduce", unit, shard, {}).mutable_inputs(0)->set_overwritten(true);
      rank_.Issue(Collective::ALL_REDUCE, unit, type, elements);
      if (!result_is_kept) reduced.buffer = shard;
    }
    if (type != settings_.ShardType(own)) rank_.Cast(unit, settings_.ShardType(own), elements, weights[0], shard);
    rank_.KeepGradientShard(unit, weights, shard);
    rank_.LogEach(FsdpEvent::REDUCE, unit, weights, stream);
    reduced.marker = rank_.Record(unit, stream);
  }

  const Model& model_;
  const Settings& settings_;
  Rank& rank_;
  std::vector<Group> groups_;
  const std::vector<int> successors_;
  std::vector<Names> accumulated_;  // Gradients that wait for their reduction in its type.
  std::vector<int> finished_;       // Units, as their forward passes ended.
  InFlight last_gathered_;
  InFlight last_reduced_;
  int recomputation_root_ = kNone;
  bool reduces_ = true;
};

}  // namespace

std::unique_ptr<Runtime> NewFsdp2(const Model& model, Rank& rank) { return std::make_unique<Fsdp2>(model, rank); }

}  // namespace preflight::fsdp
