#ifndef LIB_FSDP_SIMULATION_REVIEW_H_
#define LIB_FSDP_SIMULATION_REVIEW_H_

#include "lib/fsdp/simulation/model.h"
#include "lib/job/findings.h"

namespace preflight::fsdp {

// Finds what in a configuration will fail, hang or waste memory, and notes what had to be guessed.
void Review(const Model& model, Findings& findings);

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_SIMULATION_REVIEW_H_
