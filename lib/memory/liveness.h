#ifndef LIB_MEMORY_LIVENESS_H_
#define LIB_MEMORY_LIVENESS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "lib/memory/timeline.h"
#include "lib/program/index.h"
#include "lib/program/shape.h"
#include "proto/memory_plan.pb.h"

namespace preflight {

enum class FreePolicy : uint8_t {
  kLastUse,  // As a compiler would.
  kEager,    // Where the program's own frees say, and never before the last use.
};

// Adds a buffer to `plan` for each storage of the program, with its lifetime, and its size if that is known.
// `unbound` gets the symbolic dimensions that unknown sizes wait for. The program has no training code or functions.
absl::Status FindBuffers(const ProgramIndex& index, const Timeline& timeline, FreePolicy policy, const DimSizes& sizes,
                         MemoryPlan& plan, Symbols& unbound);

}  // namespace preflight

#endif  // LIB_MEMORY_LIVENESS_H_
