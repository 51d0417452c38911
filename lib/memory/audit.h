#ifndef LIB_MEMORY_AUDIT_H_
#define LIB_MEMORY_AUDIT_H_

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "lib/memory/options.h"
#include "proto/job.pb.h"

namespace preflight {

// Judges the offsets in the Job's plan, whoever chose them, and works out all its other figures anew. With a program,
// that includes the sizes and lifetimes. The plan's own settings hold where `options` has none.
absl::Status AuditPlan(PlanOptions options, Job& job, Findings& findings);

}  // namespace preflight

#endif  // LIB_MEMORY_AUDIT_H_
