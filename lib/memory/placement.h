#ifndef LIB_MEMORY_PLACEMENT_H_
#define LIB_MEMORY_PLACEMENT_H_

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "absl/types/span.h"
#include "lib/memory/problem.h"

namespace preflight {

struct SearchLimits {
  double effort = 1;                         // Scales the number of tries.
  std::optional<absl::Duration> time_limit;  // Takes the place of that number.
};

// Tries greedy placements until one needs at most `target` bytes or the limits are reached, and returns the smallest.
// Without a time limit the result depends on the arguments alone. Nothing if every try overflows 64 bits.
std::optional<Placement> FindPlacement(absl::Span<const Item> items, int64_t target, const SearchLimits& limits);

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_H_
