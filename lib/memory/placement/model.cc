#include "lib/memory/placement/model.h"

#include <algorithm>
#include <numeric>

namespace preflight {
namespace {

std::vector<Hold> HoldsOf(const Item& item) {
  return item.holds.empty() ? std::vector<Hold>{{item.lower, item.upper, 0, item.size}} : item.holds;
}

struct Sweep {
  std::vector<int64_t> section_starts;
  int64_t overlaps = 0;
};

// A section starts at each birth that a death follows before any other birth does.
Sweep SweepOver(absl::Span<const Item> items) {
  std::vector<std::pair<int64_t, bool>> events;
  for (const Item& item : items) {
    for (const Hold& hold : HoldsOf(item)) events.insert(events.end(), {{hold.lower, true}, {hold.upper, false}});
  }
  std::ranges::sort(events);
  Sweep sweep;
  int64_t alive = 0;
  for (size_t i = 0; i < events.size(); ++i) {
    const auto [step, is_birth] = events[i];
    if (is_birth) sweep.overlaps += alive;
    if (is_birth && !events[i + 1].second) sweep.section_starts.push_back(step);
    alive += is_birth ? 1 : -1;
  }
  return sweep;
}

}  // namespace

Model::Model(absl::Span<const Item> items) {
  const Sweep sweep = SweepOver(items);
  sections = static_cast<int>(sweep.section_starts.size());
  overlaps = sweep.overlaps;
  const auto section = [&](int64_t step) {
    return static_cast<int>(std::ranges::lower_bound(sweep.section_starts, step) - sweep.section_starts.begin());
  };
  shapes.reserve(items.size());
  for (const Item& item : items) {
    // An alignment above the capacity leaves only offset zero, whatever its value.
    Shape shape = {.size = item.size,
                   .alignment = std::min(item.alignment, kLargestCapacity),
                   .steps = item.upper - item.lower,
                   .pin = item.pin,
                   .solid = item.holds.empty()};
    grain = std::gcd(grain, item.pin.value_or(shape.alignment));
    for (const Hold& hold : HoldsOf(item)) {
      shape.pieces.push_back({section(hold.lower), section(hold.upper), hold.from, hold.to});
      grain = std::gcd(grain, hold.from);
      interlocks |= hold.from > 0;
    }
    shape.first = shape.pieces.front().first;
    shape.end = shape.pieces.back().end;
    shapes.push_back(std::move(shape));
  }
  grain = std::max<int64_t>(grain, 1);
}

Model Model::Subset(absl::Span<const int> chosen) const {
  Model subset = *this;
  subset.shapes.clear();
  for (const int shape : chosen) subset.shapes.push_back(shapes[shape]);
  return subset;
}

}  // namespace preflight
