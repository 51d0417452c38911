#ifndef LIB_MEMORY_PLACEMENT_MODEL_H_
#define LIB_MEMORY_PLACEMENT_MODEL_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lib/memory/placement/problem.h"

namespace preflight {

// The exact search takes no larger capacity, so that its sums of a few addresses need no check for overflow.
inline constexpr int64_t kLargestCapacity = int64_t{1} << 60;

// Over the sections [first, end), the bytes [from, to).
struct Piece {
  int first = 0;
  int end = 0;
  int64_t from = 0;
  int64_t to = 0;

  bool Meets(const Piece& other) const { return first < other.end && other.first < end; }
};

// An item, with its times in sections.
struct Shape {
  int first = 0;
  int end = 0;
  int64_t size = 0;
  int64_t alignment = 1;
  int64_t steps = 0;  // The length of its lifetime.
  std::optional<int64_t> pin;
  bool solid = true;  // It has no gaps.
  std::vector<Piece> pieces;

  bool Meets(const Shape& other) const { return first < other.end && other.first < end; }
};

// A problem as the exact search sees it. A section is a moment at which more is alive than just before and just after.
// Two items that are ever alive together are so in some section, so no other moment matters.
struct Model {
  // No item may end above kLargestCapacity at its lowest.
  explicit Model(absl::Span<const Item> items);

  // The model with only these of its shapes, in this order.
  Model Subset(absl::Span<const int> chosen) const;

  std::vector<Shape> shapes;
  int sections = 0;
  int64_t grain = 0;        // Every piece starts at a multiple of this.
  bool interlocks = false;  // A piece starts above its item's offset, so that another item can lie within that item.
  int64_t overlaps = 0;     // The pairs of pieces that are alive together.
};

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_MODEL_H_
