#include "lib/memory/audit.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "lib/base/checked.h"
#include "lib/base/status.h"
#include "lib/base/units.h"
#include "lib/base/wording.h"
#include "lib/memory/arena.h"
#include "lib/memory/check.h"
#include "lib/memory/measure.h"

namespace preflight {
namespace {

absl::Status TakeSettings(const MemoryPlan& given, PlanOptions& options) {
  if (!options.budget && given.has_budget_bytes()) options.budget = given.budget_bytes();
  if (!options.reserve && given.has_reserve_bytes()) options.reserve = given.reserve_bytes();
  if (!options.alignment && given.has_alignment_bytes()) options.alignment = given.alignment_bytes();
  if (options.budget.value_or(0) < 0 || options.reserve.value_or(0) < 0 || given.arena_bytes() < 0)
    return Error("memory_plan: budget_bytes, reserve_bytes and arena_bytes cannot be negative");
  if (options.alignment.value_or(1) < 1) return Error("memory_plan: alignment_bytes must be at least 1");
  for (const MemoryPlan::Dimension& dim : given.dims()) {
    if (dim.size() < 0) return Error("memory_plan: the dimension ", Quoted(dim.name()), " cannot be negative");
    options.dims.try_emplace(dim.name(), dim.size());
  }
  return absl::OkStatus();
}

// Fails on a given buffer that the program lacks.
absl::Status CopyOffsets(const MemoryPlan& given, MemoryPlan& plan) {
  absl::flat_hash_map<std::string_view, Buffer*> by_id;
  for (Buffer& buffer : *plan.mutable_buffers()) by_id[buffer.id()] = &buffer;
  absl::Status status;
  for (const Buffer& buffer : given.buffers()) {
    const auto own = by_id.find(buffer.id());
    if (own == by_id.end()) {
      status.Update(Error("the program has no buffer ", Quoted(buffer.id())));
    } else if (buffer.has_offset()) {
      own->second->set_offset(buffer.offset());
    }
  }
  return status;
}

void TakeBuffers(MemoryPlan& given, MemoryPlan& plan) {
  // The offsets of a CSV are the plan that is judged. As pins, they would raise the bound to meet themselves.
  const bool from_csv = given.digest().empty() && !given.csv_columns().empty();
  plan.mutable_buffers()->Swap(given.mutable_buffers());
  plan.mutable_csv_columns()->Swap(given.mutable_csv_columns());
  for (Buffer& buffer : *plan.mutable_buffers()) {
    buffer.clear_at_peak();
    if (from_csv) buffer.clear_pinned();
  }
}

// Records the arena that the offsets need.
absl::Status JudgeOffsets(const MemoryPlan& given, MemoryPlan& plan) {
  int64_t arena = 0;
  for (const Buffer& buffer : plan.buffers()) {
    if (!buffer.has_offset()) return Error(Quoted(buffer.id()), " has no offset");
    const std::optional<int64_t> top = CheckedAdd(buffer.offset(), buffer.size());
    if (!top) return Error(Quoted(buffer.id()), " ends at an address that overflows 64 bits");
    arena = std::max(arena, *top);
  }
  const std::vector<const Buffer*> buffers(plan.buffers().pointer_begin(), plan.buffers().pointer_end());
  RETURN_IF_ERROR(
      CheckPlacement(buffers, plan.alignment_bytes(), given.has_arena_bytes() ? given.arena_bytes() : arena));
  plan.set_arena_bytes(arena);
  return absl::OkStatus();
}

}  // namespace

absl::Status AuditPlan(PlanOptions options, Job& job, Findings& findings) {
  const auto& rows = job.memory_plan().buffers();
  if (!job.has_memory_plan() || (!rows.empty() && std::ranges::none_of(rows, &Buffer::has_offset)))
    return Error("--check needs a plan with offsets: a CSV with an offset column, or a Job with a memory_plan");
  MemoryPlan& plan = *job.mutable_memory_plan();
  google::protobuf::Arena own_arena;
  // On the plan's arena, a swap copies nothing.
  MemoryPlan& given =
      *google::protobuf::Arena::Create<MemoryPlan>(plan.GetArena() != nullptr ? plan.GetArena() : &own_arena);
  given.Swap(&plan);
  RETURN_IF_ERROR(TakeSettings(given, options));

  absl::Status fault;
  if (job.has_program()) {
    RETURN_IF_ERROR(MeasureProgram(options, job.program(), plan, findings));
    fault = CopyOffsets(given, plan);
  } else {
    TakeBuffers(given, plan);
    RETURN_IF_ERROR(MeasureBuffers(options, plan, findings));
  }
  if (!plan.has_peak_live_bytes()) return absl::OkStatus();
  if (fault.ok()) fault = JudgeOffsets(given, plan);
  if (!fault.ok()) {
    findings.Error(
        "invalid-plan", fault.message(),
        job.has_program() ? "; if the plan was made with --free, --in_place or --shape, give them again" : "");
  } else if (plan.arena_bytes() <= RoomForArena(plan)) {
    plan.set_status(plan.arena_bytes() == plan.lower_bound_bytes() ? OPTIMAL : FEASIBLE);
  } else if (plan.status() != INFEASIBLE) {
    findings.Error("plan-over-budget", "the plan is valid, but it needs ", FormatBytesExactly(plan.arena_bytes()),
                   ", and ", BudgetText(plan));
  }
  return absl::OkStatus();
}

}  // namespace preflight
