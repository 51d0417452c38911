#ifndef LIB_MEMORY_PLACEMENT_PROBLEM_H_
#define LIB_MEMORY_PLACEMENT_PROBLEM_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "lib/base/checked.h"

namespace preflight {

// Over the steps [lower, upper), an item holds its bytes [from, to). Neither range is empty.
struct Hold {
  int64_t lower = 0;
  int64_t upper = 0;
  int64_t from = 0;
  int64_t to = 0;
};

// A buffer as the placers see it. It holds memory: its size and its lifetime are not empty.
struct Item {
  int64_t lower = 0;  // The lifetime is half-open.
  int64_t upper = 0;
  int64_t size = 0;
  int64_t alignment = 1;
  std::optional<int64_t> pin;
  std::vector<Hold> holds;  // In order, for an item that has gaps. Empty for one that holds all its bytes all its life.

  bool HoldsDuring(int64_t first, int64_t end) const {
    const auto meets = [&](const Hold& hold) { return hold.lower < end && first < hold.upper; };
    return lower < end && first < upper && (holds.empty() || std::ranges::any_of(holds, meets));
  }
  bool AliveWith(const Item& other) const {
    if (holds.empty()) return other.HoldsDuring(lower, upper);
    return std::ranges::any_of(holds, [&](const Hold& hold) { return other.HoldsDuring(hold.lower, hold.upper); });
  }
  int64_t padding() const { return (alignment - (size % alignment)) % alignment; }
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

#endif  // LIB_MEMORY_PLACEMENT_PROBLEM_H_
