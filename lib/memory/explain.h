#ifndef LIB_MEMORY_EXPLAIN_H_
#define LIB_MEMORY_EXPLAIN_H_

#include "absl/types/span.h"
#include "lib/memory/liveness.h"

namespace preflight {

// Gives each buffer of `plan` its kind and, if the plan has a peak, says what that is made of.
// `storages` has one for each buffer, in order.
void ExplainPeak(const ProgramIndex& index, const Timeline& timeline, absl::Span<const Storage> storages,
                 MemoryPlan& plan);

}  // namespace preflight

#endif  // LIB_MEMORY_EXPLAIN_H_
