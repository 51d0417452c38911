#include "lib/memory/arena.h"

#include <algorithm>
#include <limits>

#include "lib/base/status.h"
#include "lib/base/units.h"
#include "lib/base/wording.h"
#include "lib/memory/bounds.h"
#include "lib/memory/check.h"

namespace preflight {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// What the budget leaves for the arena. Negative if the reserve alone is over it.
int64_t Room(const MemoryPlan& plan) {
  return plan.has_budget_bytes() ? plan.budget_bytes() - plan.reserve_bytes() : kUnlimited;
}

std::string BudgetText(const MemoryPlan& plan) {
  return absl::StrCat(
      "the budget is ", FormatBytesExactly(plan.budget_bytes()),
      plan.reserve_bytes() > 0 ? ", less a reserve of " + FormatBytesExactly(plan.reserve_bytes()) : "");
}

bool HoldsMemory(const Buffer& buffer) { return buffer.size() > 0 && buffer.lower() < buffer.upper(); }

absl::StatusOr<std::vector<Item>> ToItems(const MemoryPlan& plan) {
  std::vector<Item> items;
  items.reserve(plan.buffers_size());
  for (const Buffer& buffer : plan.buffers()) {
    if (!HoldsMemory(buffer)) continue;
    const std::optional<int64_t> alignment = AlignmentOf(buffer, plan);
    if (!alignment) return Error("the alignment of ", Quoted(buffer.id()), ", with --alignment, overflows 64 bits");
    items.push_back({buffer.lower(), buffer.upper(), buffer.size(), *alignment,
                     buffer.pinned() ? std::optional(buffer.offset()) : std::nullopt});
  }
  return items;
}

absl::Status Place(const SearchLimits& limits, MemoryPlan& plan) {
  ASSIGN_OR_RETURN(const std::vector<Item> items, ToItems(plan));
  // Tries at a large problem are not worth their time for the padding of one buffer.
  constexpr size_t kSmallProblem = 200;
  const int64_t slack = items.size() <= kSmallProblem ? 0 : plan.alignment_bytes() - 1;
  const int64_t nearly_best = CheckedAdd(plan.lower_bound_bytes(), slack).value_or(kUnlimited);
  const bool may_fit = plan.has_budget_bytes() && Room(plan) >= plan.lower_bound_bytes();
  const std::optional<Placement> placement = FindPlacement(items, may_fit ? Room(plan) : nearly_best, limits);
  if (!placement) return Error("the addresses of the buffers overflow 64 bits");

  size_t item = 0;
  int64_t arena = 0;
  for (Buffer& buffer : *plan.mutable_buffers()) {
    buffer.set_offset(HoldsMemory(buffer) ? placement->offsets[item++] : buffer.offset());
    arena = std::max(arena, buffer.offset() + buffer.size());
  }
  plan.set_arena_bytes(arena);
  const std::vector<const Buffer*> buffers(plan.buffers().pointer_begin(), plan.buffers().pointer_end());
  return At("this is a bug in Preflight: its placement is wrong",
            CheckPlacement(buffers, plan.alignment_bytes(), arena));
}

void RecordPeak(const Bounds& bounds, MemoryPlan& plan) {
  plan.set_peak_live_bytes(bounds.peak_live_bytes);
  plan.set_lower_bound_bytes(bounds.lower_bound_bytes);
  plan.set_peak_step(bounds.peak_step);
  for (Buffer& buffer : *plan.mutable_buffers()) {
    const int64_t held = BytesHeldAt(buffer, bounds.peak_step);
    buffer.set_at_peak(held > 0);
    if (buffer.persistent()) plan.set_persistent_bytes(plan.persistent_bytes() + held);
  }
}

}  // namespace

absl::Status PlanArena(const SearchLimits& limits, MemoryPlan& plan, Findings& findings) {
  ASSIGN_OR_RETURN(const Bounds bounds, ComputeBounds(plan));
  const bool too_large = bounds.lower_bound_bytes > Room(plan);
  plan.set_status(too_large ? INFEASIBLE : UNKNOWN);
  if (too_large) {
    findings.Error("over-budget", "it cannot fit: it needs at least ", FormatBytesExactly(bounds.lower_bound_bytes),
                   ", and ", BudgetText(plan));
  }
  if (!std::ranges::all_of(plan.buffers(), &Buffer::has_size)) return absl::OkStatus();
  RecordPeak(bounds, plan);

  std::vector<const Buffer*> pinned;
  for (const Buffer& buffer : plan.buffers()) {
    if (buffer.pinned()) pinned.push_back(&buffer);
  }
  if (const absl::Status pins = CheckPlacement(pinned, 1, kUnlimited); !pins.ok()) {
    plan.set_status(INFEASIBLE);
    findings.Error("pinned-conflict", "the given offsets cannot stand: ", pins.message());
    return absl::OkStatus();
  }

  RETURN_IF_ERROR(Place(limits, plan));
  const bool optimal = plan.arena_bytes() == plan.lower_bound_bytes();
  if (!optimal && std::ranges::any_of(plan.buffers(), [](const Buffer& buffer) { return !buffer.gaps().empty(); })) {
    findings.Note("gaps-not-filled", "the peak and the bound count gaps, but the placement puts nothing into them");
  }
  if (plan.arena_bytes() <= Room(plan)) {
    plan.set_status(optimal ? OPTIMAL : FEASIBLE);
  } else if (!too_large) {
    findings.Error("no-plan-found", "the best placement found needs ", FormatBytesExactly(plan.arena_bytes()), ", and ",
                   BudgetText(plan), "; one that fits may exist, since the lower bound is ",
                   FormatBytesExactly(plan.lower_bound_bytes()), "; try a higher --effort");
  }
  return absl::OkStatus();
}

}  // namespace preflight
