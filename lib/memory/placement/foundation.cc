#include "lib/memory/placement/foundation.h"

#include <algorithm>
#include <utility>

namespace preflight {

Foundation::Foundation(std::vector<Item>& items) : offsets_(items.size(), kNotInIt) {
  // Otherwise the items beneath one that moves to the bottom could not all move up by its size.
  const auto can_shift = [&](const Item& item) {
    const bool upright = std::ranges::all_of(item.holds, [](const Hold& hold) { return hold.from == 0; }) &&
                         (item.holds.empty() || std::ranges::count(item.holds, item.size, &Hold::to) > 0);
    return upright && !item.pin && item.alignment == items[0].alignment;
  };
  if (items.empty() || !std::ranges::all_of(items, can_shift)) return;
  const int64_t first = std::ranges::min_element(items, {}, &Item::lower)->lower;
  const int64_t end = std::ranges::max_element(items, {}, &Item::upper)->upper;
  const auto always_alive = [&](const Item& item) {
    return item.lower == first && item.upper == end && item.holds.empty();
  };
  const auto padding = [&](const Item& item) { return always_alive(item) ? item.padding() : 0; };
  // The topmost item needs no padding, so the one with the most may be better there.
  const auto most_padded = std::ranges::max_element(items, {}, padding);
  const int64_t spared = padding(*most_padded) > 0 ? most_padded - items.begin() : -1;

  int64_t kept = 0;
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    const bool joins = always_alive(items[i]) && i != spared;
    const std::optional<int64_t> top = AlignUp(CheckedAdd(height_, items[i].size), items[i].alignment);
    if (joins && top) {
      offsets_[i] = std::exchange(height_, *top);
    } else {
      std::swap(items[kept++], items[i]);
    }
  }
  items.resize(kept);
}

std::vector<int64_t> Foundation::Under(const std::vector<int64_t>& rest) const {
  std::vector<int64_t> offsets = offsets_;
  auto next = rest.begin();
  for (int64_t& offset : offsets) {
    if (offset == kNotInIt) offset = height_ + *next++;
  }
  return offsets;
}

}  // namespace preflight
