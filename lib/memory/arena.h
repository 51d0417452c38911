#ifndef LIB_MEMORY_ARENA_H_
#define LIB_MEMORY_ARENA_H_

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "lib/memory/placement.h"
#include "proto/memory_plan.pb.h"

namespace preflight {

// Completes a plan that has its buffers and its settings (alignment, budget and reserve): the peak, the bound, a
// checked offset for each buffer, and the status. A status other than OPTIMAL or FEASIBLE has an ERROR finding, but
// for unknown sizes, which the caller knows the cause of.
absl::Status PlanArena(const SearchLimits& limits, MemoryPlan& plan, Findings& findings);

}  // namespace preflight

#endif  // LIB_MEMORY_ARENA_H_
