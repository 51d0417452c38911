#ifndef LIB_FORMATS_TORCH_SEMANTICS_H_
#define LIB_FORMATS_TORCH_SEMANTICS_H_

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "lib/program/shape.h"
#include "proto/program.pb.h"

namespace preflight::torch_format {

// Makes explicit what a planner needs to know: what the table says of recorded ops, and that a branch's inputs are the
// operands of its op.
absl::Status PrepareForPlanning(const DimSizes& sizes, Program& program, Findings& findings);

// Switches modes, and marks as training what only training mode runs.
absl::Status LeaveTrainingMode(Program& program, Findings& findings);

// For the forward pass that is left.
void WarnOfTrainingLeft(const Program& program, Findings& findings);

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_SEMANTICS_H_
