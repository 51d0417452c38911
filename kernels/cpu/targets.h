#ifndef KERNELS_CPU_TARGETS_H_
#define KERNELS_CPU_TARGETS_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cpu/workers.h"
#include "kernels/walk.h"

namespace preflight::kernels::cpu {

// The walk with the longest runs. It reads the index to see along which axes it is constant.
Walk FindWalk(const Call& call, Workers& workers);

// The targets of the ids [first, end). False if one is out of range.
bool Resolve(const Walk& walk, int64_t first, int64_t end, int64_t* targets);

// Calls `use(first, count, targets)` for batches that fit the first-level cache.
template <int64_t kBatch = 1024, typename Use>
bool ForEachBatch(const Walk& walk, int64_t first, int64_t end, const Use& use) {
  std::array<int64_t, kBatch> targets;
  for (; first < end; first += kBatch) {
    const int64_t count = std::min(kBatch, end - first);
    if (!Resolve(walk, first, first + count, targets.data())) return false;
    use(first, count, targets.data());
  }
  return true;
}

}  // namespace preflight::kernels::cpu

#endif  // KERNELS_CPU_TARGETS_H_
