#include "lib/memory/placement/first_fit.h"

#include <algorithm>

namespace preflight {

std::optional<Placement> PlaceFirstFit(absl::Span<const Item> items, absl::Span<const int> order) {
  std::optional<Placement> placement = PlacePinned(items);
  std::vector<int> placed = PinnedByOffset(items);
  for (const int item : order) {
    if (!placement || !PlaceInFirstGap(items, item, 0, placed, *placement)) return std::nullopt;
    const std::vector<int64_t>& offsets = placement->offsets;
    placed.insert(std::ranges::upper_bound(placed, offsets[item], {}, [&](int other) { return offsets[other]; }), item);
  }
  return placement;
}

std::optional<Placement> PlacePinned(absl::Span<const Item> items) {
  Placement placement;
  for (const Item& item : items) {
    placement.offsets.push_back(item.pin.value_or(0));
    const std::optional<int64_t> top = CheckedAdd(placement.offsets.back(), item.size);
    if (!top) return std::nullopt;
    placement.arena = std::max(placement.arena, *top);
  }
  return placement;
}

std::vector<int> PinnedByOffset(absl::Span<const Item> items) {
  std::vector<int> pinned;
  for (int i = 0; i < std::ssize(items); ++i) {
    if (items[i].pin) pinned.push_back(i);
  }
  std::ranges::stable_sort(pinned, {}, [&](int i) { return items[i].pin; });
  return pinned;
}

std::optional<int64_t> PlaceInFirstGap(absl::Span<const Item> items, int item, int64_t floor,
                                       absl::Span<const int> obstacles, Placement& placement) {
  const Item& own = items[item];
  std::optional<int64_t> offset = AlignUp(floor, own.alignment);
  for (const int other : obstacles) {
    if (!offset || placement.offsets[other] - own.size >= *offset) break;
    const int64_t other_top = placement.offsets[other] + items[other].size;
    if (other_top > *offset && own.AliveWith(items[other])) offset = AlignUp(other_top, own.alignment);
  }
  const std::optional<int64_t> top = CheckedAdd(offset, own.size);
  if (!offset || !top) return std::nullopt;
  placement.offsets[item] = *offset;
  placement.arena = std::max(placement.arena, *top);
  return top;
}

}  // namespace preflight
