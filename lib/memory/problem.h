#ifndef LIB_MEMORY_PROBLEM_H_
#define LIB_MEMORY_PROBLEM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "lib/base/checked.h"

namespace preflight {

// A buffer as the placers see it. It holds memory: its size and its lifetime are not empty.
struct Item {
  int64_t lower = 0;  // The lifetime is half-open.
  int64_t upper = 0;
  int64_t size = 0;
  int64_t alignment = 1;
  std::optional<int64_t> pin;

  bool AliveWith(const Item& other) const { return lower < other.upper && other.lower < upper; }
};

struct Placement {
  std::vector<int64_t> offsets;  // For each item.
  int64_t arena = 0;
};

// The first multiple of `alignment` from `offset` up. Nothing on overflow.
inline std::optional<int64_t> AlignUp(std::optional<int64_t> offset, int64_t alignment) {
  if (!offset || alignment == 1) return offset;
  return CheckedAdd(offset, (alignment - (*offset % alignment)) % alignment);
}

}  // namespace preflight

#endif  // LIB_MEMORY_PROBLEM_H_
