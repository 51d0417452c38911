#ifndef LIB_PROGRAM_NAME_MATCHING_H_
#define LIB_PROGRAM_NAME_MATCHING_H_

#include "absl/status/status.h"
#include "proto/program.pb.h"

namespace preflight {

// Renames the values of `b` to those of the values of `a` that are in the same place. No two values of `b` get one
// name, so the programs are then equal only if they differed in names alone. Values of `a` that hide an outer one are
// renamed too, so that a name means one value.
absl::Status AdoptNames(Program& a, Program& b);

}  // namespace preflight

#endif  // LIB_PROGRAM_NAME_MATCHING_H_
