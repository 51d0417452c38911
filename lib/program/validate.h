#ifndef LIB_PROGRAM_VALIDATE_H_
#define LIB_PROGRAM_VALIDATE_H_

#include "absl/status/statusor.h"
#include "lib/program/index.h"

namespace preflight {

// Checks all that the algorithms take for granted: names resolve, sizes parse and are not negative, aliases form no
// circle. The index is the proof of it.
absl::StatusOr<ProgramIndex> ValidateProgram(const Program& program);

}  // namespace preflight

#endif  // LIB_PROGRAM_VALIDATE_H_
