#ifndef LIB_MEMORY_PLACEMENT_FIRST_FIT_H_
#define LIB_MEMORY_PLACEMENT_FIRST_FIT_H_

#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "lib/memory/placement/problem.h"

namespace preflight {

// Each of these gives nothing if an address would overflow.

// Puts each item of `order` in the lowest gap between those before it. Quadratic, so for small problems only.
// `order` has every item that is not pinned.
std::optional<Placement> PlaceFirstFit(absl::Span<const Item> items, absl::Span<const int> order);

// The pinned items at their pins, and the others at zero.
std::optional<Placement> PlacePinned(absl::Span<const Item> items);
std::vector<int> PinnedByOffset(absl::Span<const Item> items);

// Gives `item` the lowest offset from `floor` up that is clear of `obstacles`, which are placed, and sorted by offset.
// Returns the item's top.
std::optional<int64_t> PlaceInFirstGap(absl::Span<const Item> items, int item, int64_t floor,
                                       absl::Span<const int> obstacles, Placement& placement);

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_FIRST_FIT_H_
