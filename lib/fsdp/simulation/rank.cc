#include "lib/fsdp/simulation/rank.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/program/shape.h"

namespace preflight::fsdp {
namespace {

std::string NameIn(const Unit& unit, std::string_view what) {
  return absl::StrCat(unit.path, unit.path.empty() ? "" : ".", what);
}

}  // namespace

Rank::Rank(const Model& model, Job& job)
    : model_(model),
      job_(job),
      builder_(*model.step.index, *job.mutable_program()),
      holdings_(model.step.weights.size()) {
  for (int unit = 0; unit < std::ssize(model.units.all()); ++unit) {
    DeclareShards(unit);
    LogEach(FsdpEvent::INIT, unit, model.units[unit].weights);
  }
}

void Rank::DeclareShards(int unit) {
  const Settings& settings = model_.settings;
  Value* shard = nullptr;
  for (const int number : model_.units[unit].weights) {
    const Weight& weight = model_.step.weights[number];
    if (shard == nullptr || !settings.flat) {
      shard = &builder_.AddValue();
      shard->set_name(settings.flat ? builder_.FreshName(NameIn(model_.units[unit], "flat_param")) : weight.name());
      shard->set_dtype(settings.ShardType(weight.dtype()));
      shard->set_shape(ShapeOfDims(settings.flat ? std::vector{model_.units[unit].shard_elements}
                                                 : ShardDims(weight, settings.shards)));
      shard->set_persistent(true);
      *shard->mutable_parameter() = weight.value->parameter();
      shard->mutable_parameter()->set_trainable(false);
    }
    if (weight.trainable) shard->mutable_parameter()->set_trainable(true);
    holdings_[number].shard = shard->name();
  }
}

std::string Rank::NewBuffer(int unit, std::string_view what, DType type, int64_t elements, int gradient_of) {
  Value& value = builder_.AddValue();
  value.set_name(builder_.FreshName(NameIn(model_.units[unit], what)));
  value.set_dtype(type);
  value.set_shape(ShapeOfDims({elements}));
  if (gradient_of != kNone) value.set_gradient_of(holdings_[gradient_of].shard);
  return value.name();
}

Op& Rank::Run(std::string_view type, int unit, const Names& inputs, const Names& outputs) {
  Op& op = builder_.AddOp();
  op.set_domain("fsdp");
  op.set_type(type);
  op.set_role(pass_);
  op.set_module(model_.units[unit].path);
  for (const std::string& name : inputs) op.add_inputs()->set_value(name);
  for (const std::string& name : outputs) op.add_outputs()->set_value(name);
  return op;
}

void Rank::Drop(std::string_view type, int unit, Names& names) {
  if (names.empty()) return;
  Run(type, unit, names, {});
  builder_.Free(names);
  names.clear();
}

void Rank::Cast(int unit, DType type, int64_t elements, int gradient_of, Names& buffer) {
  const Names cast = {NewBuffer(unit, "grad", type, elements, gradient_of)};
  Run("cast", unit, {buffer[0]}, cast);
  builder_.Free(buffer);
  buffer = cast;
}

void Rank::Accumulate(int unit, Names more, Names& sum) {
  if (sum.empty() || more.empty()) {
    if (sum.empty()) sum = std::move(more);
    return;
  }
  Run("accumulate", unit, {sum[0], more[0]}, {}).mutable_inputs(0)->set_overwritten(true);
  builder_.Free(more);
}

void Rank::KeepGradientShard(int unit, const std::vector<int>& weights, Names reduced) {
  const std::string& kept = holdings_[weights[0]].gradient_shard;
  Names sum = kept.empty() ? Names() : Names{kept};
  Accumulate(unit, std::move(reduced), sum);
  for (const int weight : weights) holdings_[weight].gradient_shard = sum[0];
}

void Rank::Issue(FsdpSchedule::Collective::Kind kind, int unit, DType type, int64_t shard_elements) {
  using Collective = FsdpSchedule::Collective;
  const int shards = model_.settings.shards;
  Collective& collective = *job_.mutable_fsdp_schedule()->add_collectives();
  collective.set_op(kind);
  collective.set_module(model_.units[unit].path);
  collective.set_pass(pass_);
  collective.set_group_size(kind == Collective::ALL_REDUCE ? model_.settings.replicas : shards);
  collective.set_input_elements(shard_elements * (kind == Collective::REDUCE_SCATTER ? shards : 1));
  collective.set_output_elements(shard_elements * (kind == Collective::ALL_GATHER ? shards : 1));
  collective.set_dtype(type);
}

FsdpEvent& Rank::Log(FsdpEvent::Kind kind, int unit, std::string_view subject, std::string_view stream) {
  FsdpEvent& event = *job_.add_fsdp_events();
  event.set_kind(kind);
  event.set_unit(model_.units[unit].path);
  event.set_stream(stream);
  *(kind <= FsdpEvent::UPDATE          ? event.mutable_parameter()
    : kind <= FsdpEvent::RECORD_STREAM ? event.mutable_buffer()
                                       : event.mutable_marker()) = subject;
  return event;
}

void Rank::LogEach(FsdpEvent::Kind kind, int unit, const std::vector<int>& weights, std::string_view stream) {
  for (const int weight : weights) Log(kind, unit, model_.step.weights[weight].name(), stream);
}

std::string Rank::Record(int unit, std::string_view stream) {
  return Log(FsdpEvent::RECORD, unit, absl::StrCat(++markers_), stream).marker();
}

void Rank::WaitForStream(int unit, std::string_view waiter, std::string_view awaited) {
  Log(FsdpEvent::WAIT, unit, Record(unit, awaited), waiter);
}

}  // namespace preflight::fsdp
