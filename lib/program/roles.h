#ifndef LIB_PROGRAM_ROLES_H_
#define LIB_PROGRAM_ROLES_H_

#include <cstdint>

#include "lib/program/index.h"

namespace preflight {

// The op is there for training alone.
bool IsTraining(const Op& op);

// Which of the ops that only training reads from are part of the forward pass all the same, as the loss is.
enum class ForwardPass : uint8_t {
  kAsMarked,       // The program has roles, and only those that data flow contradicts are changed.
  kBehindInputs,   // What follows from the inputs, or from parameters before the backward pass, and what that reads.
  kBehindOutputs,  // What the outputs that are not gradients depend on.
};

// Gives every op a role. An op that writes a gradient, or reads what training computes, is not part of the forward
// pass, whatever it is marked as.
void InferRoles(ForwardPass forward, const ProgramIndex& index, Program& program);

}  // namespace preflight

#endif  // LIB_PROGRAM_ROLES_H_
