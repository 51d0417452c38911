#ifndef LIB_MEMORY_ARENA_H_
#define LIB_MEMORY_ARENA_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "lib/memory/placement/placement.h"
#include "proto/memory_plan.pb.h"

namespace preflight {

// The two steps that complete a plan which has its buffers and its settings (alignment, budget and reserve). A status
// other than OPTIMAL or FEASIBLE then has an ERROR finding, but for unknown sizes, which the caller knows the cause of.

// Sets the status to INFEASIBLE or UNKNOWN and, if all sizes are known, records the peak and the bound.
absl::Status MeasureArena(MemoryPlan& plan, Findings& findings);
// Gives each buffer a checked offset, and the plan its last status. Shows progress, and ends early on Ctrl-C.
absl::Status PlaceBuffers(const SearchLimits& limits, MemoryPlan& plan, Findings& findings);

// What the budget leaves for the arena. Negative if the reserve alone is over it.
int64_t RoomForArena(const MemoryPlan& plan);
// "the budget is 100 bytes, less a reserve of 10 bytes".
std::string BudgetText(const MemoryPlan& plan);

}  // namespace preflight

#endif  // LIB_MEMORY_ARENA_H_
