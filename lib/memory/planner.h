#ifndef LIB_MEMORY_PLANNER_H_
#define LIB_MEMORY_PLANNER_H_

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "lib/memory/options.h"
#include "proto/job.pb.h"

namespace preflight {

// Fails on options that contradict each other.
absl::Status CheckOptions(const PlanOptions& options);

// Replaces the Job's memory plan with one for its program or, if it has none, for the buffers that the plan lists.
absl::Status PlanMemory(const PlanOptions& options, Job& job, Findings& findings);

}  // namespace preflight

#endif  // LIB_MEMORY_PLANNER_H_
