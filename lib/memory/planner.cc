#include "lib/memory/planner.h"

#include "lib/base/status.h"
#include "lib/job/results.h"
#include "lib/memory/arena.h"
#include "lib/memory/audit.h"
#include "lib/memory/maximize.h"
#include "lib/memory/measure.h"

namespace preflight {

absl::Status CheckOptions(const PlanOptions& options) {
  if (options.alignment == 0) return Error("--alignment must be at least 1");
  if (options.maximize && !options.budget) return Error("--maximize needs a --budget to fit");
  if (options.maximize && options.check) return Error("--check judges the plan as it is, so it cannot --maximize");
  return absl::OkStatus();
}

absl::Status PlanMemory(const PlanOptions& options, Job& job, Findings& findings) {
  if (!job.has_program()) {
    if (!job.has_memory_plan()) return Error("the Job has neither a program nor buffers in a memory_plan");
    if (!options.shapes.empty()) return Error("--shape needs a program");
    if (options.maximize) return Error("--maximize needs a program");
    if (options.in_place) return Error("--in_place needs a program");
  }
  if (options.check) return AuditPlan(options, job, findings);
  if (job.has_program()) job.clear_memory_plan();
  MemoryPlan& plan = *job.mutable_memory_plan();
  if (options.maximize) return MaximizeDim(options, job.program(), plan, findings);
  KeepProblemOnly(plan);
  RETURN_IF_ERROR(job.has_program() ? MeasureProgram(options, job.program(), plan, findings)
                                    : MeasureBuffers(options, plan, findings));
  return PlaceBuffers(options.limits, plan, findings);
}

}  // namespace preflight
