#ifndef LIB_PROGRAM_CALLS_H_
#define LIB_PROGRAM_CALLS_H_

#include "absl/status/status.h"
#include "proto/program.pb.h"

namespace preflight {

// Gives each op that calls one of the program's functions a copy of the body as a CALL block, with the call's
// attributes filled in. Each call then has values of its own, which shapes and lifetimes can be worked out for.
// Fails if a function calls itself, or if the copies would come to more than 2,000,000 ops.
absl::Status ExpandCalls(Program& program);

// Undoes ExpandCalls.
void CollapseCalls(Program& program);

// Drops the functions that nothing calls, directly or through others.
void DropUncalledFunctions(Program& program);

}  // namespace preflight

#endif  // LIB_PROGRAM_CALLS_H_
