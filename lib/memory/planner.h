#ifndef LIB_MEMORY_PLANNER_H_
#define LIB_MEMORY_PLANNER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "lib/memory/liveness.h"
#include "lib/memory/placement.h"
#include "lib/program/shape.h"
#include "proto/job.pb.h"

namespace preflight {

struct PlanOptions {
  DimSizes dims;
  absl::btree_map<std::string, std::vector<int64_t>> shapes;  // By the name of a value, in place of its own.
  std::optional<int64_t> budget;
  std::optional<int64_t> reserve;
  std::optional<int64_t> alignment;  // By default 64 for a program, and 1 for a list of buffers.
  std::optional<FreePolicy> free;    // By default eager for a program that was recorded so.
  SearchLimits limits;
};

// Replaces the Job's memory plan with one for its program or, if it has none, for the buffers that the plan lists.
absl::Status PlanMemory(const PlanOptions& options, Job& job, Findings& findings);

}  // namespace preflight

#endif  // LIB_MEMORY_PLANNER_H_
