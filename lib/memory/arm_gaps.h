#ifndef LIB_MEMORY_ARM_GAPS_H_
#define LIB_MEMORY_ARM_GAPS_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lib/memory/lifetimes.h"

namespace preflight {

// The arms of a branch follow each other on the timeline, but only one runs. So a buffer that is born in one arm is
// not needed in a later one until that uses it, and one that dies in an arm is not needed in an earlier one once that
// is done with it. Returns those stretches in order, for a buffer that is used at the sorted steps `uses`.
std::vector<Lifetime> FindArmGaps(const ProgramIndex& index, const Timeline& timeline, absl::Span<const int64_t> uses);

}  // namespace preflight

#endif  // LIB_MEMORY_ARM_GAPS_H_
