#ifndef LIB_MEMORY_BOUNDS_H_
#define LIB_MEMORY_BOUNDS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "proto/memory_plan.pb.h"

namespace preflight {

struct Bounds {
  int64_t peak_live_bytes = 0;
  int64_t peak_step = 0;
  int64_t lower_bound_bytes = 0;
};

// What the buffer's offset is a multiple of unless it is pinned: its own alignment and the plan's. Nothing on overflow.
std::optional<int64_t> AlignmentOf(const Buffer& buffer, const MemoryPlan& plan);

// For an arena with the plan's alignment. A buffer of unknown size adds nothing, so the
// bound holds whatever that size is. Fails if a figure does not fit in 64 bits.
absl::StatusOr<Bounds> ComputeBounds(const MemoryPlan& plan);

int64_t BytesHeldAt(const Buffer& buffer, int64_t step);

}  // namespace preflight

#endif  // LIB_MEMORY_BOUNDS_H_
