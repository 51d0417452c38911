#include "lib/fsdp/simulation/simulate.h"

#include <algorithm>
#include <tuple>

#include "lib/base/status.h"
#include "lib/fsdp/simulation/gradients.h"
#include "lib/fsdp/simulation/op_copier.h"
#include "lib/fsdp/simulation/review.h"
#include "lib/fsdp/simulation/runtime.h"

namespace preflight::fsdp {
namespace {

constexpr std::string_view kRankKey = "fsdp_rank_of";
// All micro-batches between the first and the last are alike.
constexpr int kMostPassesWritten = 3;

struct Hook {
  // In the order in which they run between two ops.
  enum Kind : uint8_t {
    kPostForward,
    kPreForward,
    kGradient,
    kPostBackward,
    kPreBackward,
    kPostRecompute,
    kPreRecompute
  };

  int position = 0;
  Kind kind = kPreForward;
  std::pair<int, int> order;
  int subject = 0;  // A unit, or for kGradient a parameter.
};

std::vector<Hook> PlaceHooks(const Model& model, const Runtime& runtime) {
  std::vector<Hook> hooks;
  for (int i = 0; i < std::ssize(model.calls); ++i) {
    const Call& call = model.calls[i];
    hooks.push_back({call.forward.start, Hook::kPreForward, {i, 0}, call.unit});
    hooks.push_back({call.forward.end, Hook::kPostForward, {-i, 0}, call.unit});
    // Hooks on one tensor run in the order in which they were set, which is from the inside out.
    if (!call.backward.empty())
      hooks.push_back({call.backward.start, Hook::kPreBackward, {-call.forward.end, -i}, call.unit});
    if (const int at = runtime.PostBackwardAt(i); at != kNone)
      hooks.push_back({at, Hook::kPostBackward, {-i, 0}, call.unit});
  }
  for (int i = 0; const Recomputation& again : FindRecomputations(model.step, model.units)) {
    hooks.push_back({again.span.start, Hook::kPreRecompute, {++i, 0}, again.unit});
    if (again.returns) hooks.push_back({again.span.end, Hook::kPostRecompute, {-i, 0}, again.unit});
  }
  for (int i = 0; i < std::ssize(model.step.weights); ++i) {
    if (const int at = model.step.weights[i].gradient_at; at != kNone)
      hooks.push_back({at, Hook::kGradient, {i, 0}, i});
  }
  std::ranges::sort(hooks, {}, [](const Hook& hook) { return std::tuple(hook.position, hook.kind, hook.order); });
  return hooks;
}

void RunPass(const Model& model, const std::vector<Hook>& hooks, Runtime& runtime, OpCopier& copier, Rank& rank) {
  copier.BeginPass();
  int position = 0;
  for (const Hook& hook : hooks) {
    for (; position < hook.position; ++position) copier.CopyFromPass(position);
    rank.Begin(hook.kind <= Hook::kPreForward ? Op::FORWARD : Op::BACKWARD);
    switch (hook.kind) {
      case Hook::kPreForward:
        runtime.PreForward(hook.subject);
        break;
      case Hook::kPostForward:
        runtime.PostForward(hook.subject);
        break;
      case Hook::kPreBackward:
        runtime.PreBackward(hook.subject);
        break;
      case Hook::kPreRecompute:
        runtime.PreRecompute(hook.subject);
        break;
      case Hook::kPostRecompute:
        runtime.PostRecompute(hook.subject);
        break;
      case Hook::kGradient:
        rank.LogEach(FsdpEvent::GRADIENT, model.units.OfWeight(hook.subject), {hook.subject});
        runtime.Gradient(hook.subject, copier.GradientOf(hook.subject));
        break;
      case Hook::kPostBackward:
        runtime.PostBackward(hook.subject);
    }
  }
  for (; position < model.step.size(); ++position) copier.CopyFromPass(position);
  runtime.EndBackward();
}

void ListUnits(const Model& model, FsdpSchedule& schedule) {
  for (const Unit& unit : model.units.all()) {
    FsdpSchedule::Unit& listed = *schedule.add_units();
    listed.set_module(unit.path);
    listed.set_parameters(std::ssize(unit.weights));
    listed.set_elements(unit.elements);
    listed.set_shard_elements(unit.shard_elements);
    listed.set_padding_elements((unit.shard_elements * model.settings.shards) - unit.elements);
  }
}

void RunStep(const Model& model, Job& result) {
  Rank rank(model, result);
  OpCopier copier(model, rank);
  const std::unique_ptr<Runtime> runtime = model.settings.flat ? NewFsdp1(model, rank) : NewFsdp2(model, rank);
  const std::vector<Hook> hooks = PlaceHooks(model, *runtime);
  auto& collectives = *result.mutable_fsdp_schedule()->mutable_collectives();
  const int passes = std::min(model.micro_batches(), kMostPassesWritten);
  for (int pass = 0; pass < passes; ++pass) {
    const int first = collectives.size();
    runtime->BeginPass(pass == passes - 1 || !model.settings.config.no_sync());
    RunPass(model, hooks, *runtime, copier, rank);
    const int unwritten = pass == 1 ? (model.micro_batches() - passes) * (collectives.size() - first) : 0;
    for (int i = 0; i < unwritten; ++i) *collectives.Add() = collectives[first + i];
  }
  copier.CopyUpdate();
  copier.CopyInterface(*result.mutable_program());
  rank.builder().Finish();
}

}  // namespace

bool IsRankProgram(const Program& program) {
  return std::ranges::count(program.metadata(), kRankKey, &Property::key) > 0;
}

absl::Status Simulate(const ProgramIndex& index, Job& job, Findings& findings) {
  ASSIGN_OR_RETURN(Settings settings, ResolveSettings(job.fsdp(), job.cluster(), job.program()));
  ASSIGN_OR_RETURN(Step step, TakeApart(index, settings));
  const Units units(step, settings);
  RETURN_IF_ERROR(FollowGradients(settings, units, step));
  const std::vector<Call> calls = FindCalls(step, units);
  const Model model = {settings, step, units, calls};
  Review(model, findings);

  // On the Job's arena, so that the swaps below copy nothing.
  Job on_heap;
  Job& result = job.GetArena() == nullptr ? on_heap : *google::protobuf::Arena::Create<Job>(job.GetArena());
  Program& program = *result.mutable_program();
  program.set_name(job.program().name());
  program.set_dialect(job.program().dialect());
  program.set_eager(job.program().eager());
  *program.mutable_metadata() = job.program().metadata();
  Property& mark = *program.add_metadata();
  mark.set_key(kRankKey);
  mark.set_text(absl::StrCat(job.cluster().world_size()));
  ListUnits(model, *result.mutable_fsdp_schedule());
  RunStep(model, result);

  job.mutable_program()->Swap(&program);
  job.mutable_fsdp_schedule()->Swap(result.mutable_fsdp_schedule());
  job.mutable_fsdp_events()->Swap(result.mutable_fsdp_events());
  job.mutable_fsdp();  // The number of ranks is then part of the result's digest.
  return absl::OkStatus();
}

}  // namespace preflight::fsdp
