#ifndef LIB_MEMORY_CHECK_H_
#define LIB_MEMORY_CHECK_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "proto/memory_plan.pb.h"

namespace preflight {

// The judge of a placement. It shares no code with the placers. It names the first buffer that has no offset, lies
// outside the arena or is misaligned, or the first two that share a byte while both are alive.
absl::Status CheckPlacement(absl::Span<const Buffer* const> buffers, int64_t alignment, int64_t arena_bytes);

}  // namespace preflight

#endif  // LIB_MEMORY_CHECK_H_
