#ifndef LIB_FSDP_SIMULATION_SIMULATE_H_
#define LIB_FSDP_SIMULATION_SIMULATE_H_

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "lib/program/index.h"
#include "proto/job.pb.h"

namespace preflight::fsdp {

// The program is one that Simulate wrote.
bool IsRankProgram(const Program& program);

// Puts one rank's program in place of the Job's, and writes its schedule and its events. `index` is of the program.
absl::Status Simulate(const ProgramIndex& index, Job& job, Findings& findings);

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_SIMULATION_SIMULATE_H_
