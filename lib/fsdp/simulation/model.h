#ifndef LIB_FSDP_SIMULATION_MODEL_H_
#define LIB_FSDP_SIMULATION_MODEL_H_

#include <vector>

#include "lib/fsdp/simulation/calls.h"
#include "lib/fsdp/simulation/settings.h"
#include "lib/fsdp/simulation/step.h"
#include "lib/fsdp/simulation/units.h"

namespace preflight::fsdp {

// A training step as one configuration wraps it.
struct Model {
  const Settings& settings;
  const Step& step;
  const Units& units;
  const std::vector<Call>& calls;

  int micro_batches() const {
    return settings.config.has_micro_batches() ? settings.config.micro_batches() : step.passes;
  }
  // The type that a unit's parameters have in the program.
  DType TypeOf(int unit) const { return step.weights[units[unit].weights[0]].dtype(); }
};

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_SIMULATION_MODEL_H_
