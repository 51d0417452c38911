#include "lib/memory/bounds.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/numeric/int128.h"
#include "lib/base/checked.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight {
namespace {

constexpr int64_t kMostBytes = std::numeric_limits<int64_t>::max();

// From this step on, a stretch of memory of this length is held, or, if negative, no longer held.
struct Change {
  int64_t step;
  int64_t bytes;
};

std::vector<Change> Changes(const MemoryPlan& plan) {
  std::vector<Change> changes;
  const auto replace = [&](int64_t lower, int64_t upper, int64_t bytes_outside, int64_t bytes_inside) {
    for (const int64_t bytes : {-bytes_outside, bytes_inside}) {
      if (bytes != 0 && lower < upper) changes.insert(changes.end(), {{lower, bytes}, {upper, -bytes}});
    }
  };
  for (const Buffer& buffer : plan.buffers()) {
    replace(buffer.lower(), buffer.upper(), 0, buffer.size());
    for (const Buffer::Gap& gap : buffer.gaps())
      replace(gap.lower(), gap.upper(), buffer.size(), gap.held_to() - gap.held_from());
  }
  std::ranges::sort(changes, {}, &Change::step);
  return changes;
}

// Every stretch of memory that is held starts at a multiple of this.
int64_t Grain(const MemoryPlan& plan) {
  int64_t grain = 0;
  for (const Buffer& buffer : plan.buffers()) {
    grain = std::gcd(grain, buffer.pinned() ? buffer.offset() : AlignmentOf(buffer, plan).value_or(1));
    for (const Buffer::Gap& gap : buffer.gaps()) grain = std::gcd(grain, gap.held_from());
  }
  return std::max<int64_t>(grain, 1);
}

}  // namespace

std::optional<int64_t> AlignmentOf(const Buffer& buffer, const MemoryPlan& plan) {
  const int64_t own = std::max<int64_t>(buffer.alignment(), 1);
  return CheckedMultiply(own / std::gcd(own, plan.alignment_bytes()), plan.alignment_bytes());
}

absl::StatusOr<Bounds> ComputeBounds(const MemoryPlan& plan) {
  Bounds bounds;
  for (const Buffer& buffer : plan.buffers()) {
    const std::optional<int64_t> top = CheckedAdd(buffer.pinned() ? buffer.offset() : 0, buffer.size());
    if (!top) return Error(Quoted(buffer.id()), " ends at an address that overflows 64 bits");
    bounds.lower_bound_bytes = std::max(bounds.lower_bound_bytes, *top);
  }

  // Each stretch but the topmost is followed by padding up to the grain.
  const int64_t grain = Grain(plan);
  absl::btree_map<int64_t, int64_t> count_by_padding = {{0, 1}};
  absl::int128 live = 0;
  absl::int128 padding = 0;
  const std::vector<Change> changes = Changes(plan);
  for (size_t i = 0; i < changes.size(); ++i) {
    const auto [step, bytes] = changes[i];
    live += bytes;
    if (const int64_t own = (grain - (std::abs(bytes) % grain)) % grain; own > 0) {
      padding += bytes > 0 ? own : -own;
      count_by_padding[own] += bytes > 0 ? 1 : -1;
      if (count_by_padding[own] == 0) count_by_padding.erase(own);
    }
    if (i + 1 < changes.size() && changes[i + 1].step == step) continue;
    const absl::int128 needed = live + padding - count_by_padding.rbegin()->first;
    if (needed > kMostBytes) return Error("the sizes of the buffers alive at step ", step, " overflow 64 bits");
    bounds.lower_bound_bytes = std::max(bounds.lower_bound_bytes, static_cast<int64_t>(needed));
    if (live > bounds.peak_live_bytes) {
      bounds.peak_live_bytes = static_cast<int64_t>(live);
      bounds.peak_step = step;
    }
  }
  return bounds;
}

int64_t BytesHeldAt(const Buffer& buffer, int64_t step) {
  for (const Buffer::Gap& gap : buffer.gaps()) {
    if (gap.lower() <= step && step < gap.upper()) return gap.held_to() - gap.held_from();
  }
  return buffer.lower() <= step && step < buffer.upper() ? buffer.size() : 0;
}

}  // namespace preflight
