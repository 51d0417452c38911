#ifndef LIB_MEMORY_PLACEMENT_FOUNDATION_H_
#define LIB_MEMORY_PLACEMENT_FOUNDATION_H_

#include <cstdint>
#include <vector>

#include "lib/memory/placement/problem.h"

namespace preflight {

// The items that are always alive, such as weights, stacked at the bottom of the arena, where that can cost nothing.
// The others are then a smaller problem, which often falls apart in time.
class Foundation {
 public:
  // Takes its items out of `items`.
  explicit Foundation(std::vector<Item>& items);

  int64_t height() const { return height_; }
  // The offsets of all the items, given those of the rest as if they started at zero.
  std::vector<int64_t> Under(const std::vector<int64_t>& rest) const;

 private:
  static constexpr int64_t kNotInIt = -1;

  std::vector<int64_t> offsets_;
  int64_t height_ = 0;
};

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_FOUNDATION_H_
