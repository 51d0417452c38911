// What one GPU thread does, as a function of its number. No body uses shared memory or its neighbours, so a loop on
// the host can stand in for a launch.
#ifndef KERNELS_CUDA_BODIES_H_
#define KERNELS_CUDA_BODIES_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/walk.h"

namespace preflight::kernels::gpu {

#ifdef __CUDA_ARCH__
#define PREFLIGHT_UNROLL _Pragma("unroll")
#else
#define PREFLIGHT_UNROLL
#endif

inline constexpr int kBlockThreads = 256;
// Each thread issues this many loads before it uses any.
inline constexpr int kLoadsInFlight = 4;

// What the kernels of one call tell the host.
struct Report {
  static constexpr uint64_t kNowhere = ~uint64_t{0};

  uint64_t wrong_id_at;
  uint64_t wrong_offset_at;
  int64_t wrong_id;
  int64_t wrong_offset;
  int64_t runs;
  int64_t zero;

  PREFLIGHT_ON_BOTH bool failed() const { return wrong_id_at != kNowhere || wrong_offset_at != kNowhere; }
};

PREFLIGHT_ON_BOTH void KeepLeast(uint64_t& least, int64_t position) {
#ifdef __CUDA_ARCH__
  atomicMin(reinterpret_cast<unsigned long long*>(&least), static_cast<unsigned long long>(position));
#else
  if (static_cast<uint64_t>(position) < least) least = position;
#endif
}

// False, and noted in the report, if the id is out of range.
PREFLIGHT_ON_BOTH bool FindTarget(const Walk& walk, int64_t position, Report* report, int64_t& target) {
  const Walk::Place place = walk.PlaceOf(position);
  const int64_t id = walk.index[place.in_index];
  if (!walk.Allows(id)) {
    KeepLeast(report->wrong_id_at, position);
    return false;
  }
  target = place.base + (id * walk.pick_stride);
  return true;
}

struct StartReport {
  Report* report;
  PREFLIGHT_ON_BOTH void operator()(int64_t /*thread*/) const { *report = {Report::kNowhere, Report::kNowhere}; }
};

struct FinishReport {
  Walk walk;
  Bags bags;
  Report* report;
  PREFLIGHT_ON_BOTH void operator()(int64_t /*thread*/) const {
    if (report->wrong_id_at != Report::kNowhere)
      report->wrong_id = walk.index[walk.PlaceOf(report->wrong_id_at).in_index];
    if (report->wrong_offset_at != Report::kNowhere) report->wrong_offset = bags.offsets[report->wrong_offset_at];
  }
};

struct CheckOffsets {
  Bags bags;
  Report* report;
  PREFLIGHT_ON_BOTH void operator()(int64_t position) const {
    if (!bags.OffsetIsRight(position)) KeepLeast(report->wrong_offset_at, position);
  }
};

// Checks each id, and lists its target and position if there is room for them.
struct ListTargets {
  Walk walk;
  Report* report;
  uint64_t* targets;
  int64_t* positions;
  PREFLIGHT_ON_BOTH void operator()(int64_t position) const {
    int64_t target = 0;
    FindTarget(walk, position, report, target);
    if (targets != nullptr) targets[position] = target;
    if (positions != nullptr) positions[position] = position;
  }
};

// Neighbouring threads move neighbouring words.
template <typename Word>
struct Pick {
  Walk walk;
  Report* report;
  const char* source;
  int64_t unit;
  int64_t words_in_run;
  int64_t word_stride;  // In bytes.
  Word* out;

  int64_t threads() const {
    constexpr int64_t kTile = int64_t{kBlockThreads} * kLoadsInFlight;
    return ((walk.ids * words_in_run) + kTile - 1) / kTile * kBlockThreads;
  }

  PREFLIGHT_ON_BOTH void operator()(int64_t thread) const {
    const int64_t first = (thread / kBlockThreads * kBlockThreads * kLoadsInFlight) + (thread % kBlockThreads);
    const int64_t end = walk.ids * words_in_run;
    Word words[kLoadsInFlight] = {};
    PREFLIGHT_UNROLL
    for (int64_t k = 0; k < kLoadsInFlight; ++k) {
      const int64_t word = first + (k * kBlockThreads);
      const int64_t position = words_in_run == 1 ? word : Walk::Divide(word, words_in_run);
      const int64_t within = (word - (position * words_in_run)) * word_stride;
      if (int64_t target = 0; word < end && FindTarget(walk, position, report, target))
        words[k] = *reinterpret_cast<const Word*>(source + (target * unit) + within);
    }
    PREFLIGHT_UNROLL
    for (int64_t k = 0; k < kLoadsInFlight; ++k) {
      if (first + (k * kBlockThreads) < end) out[first + (k * kBlockThreads)] = words[k];
    }
  }
};

// Elements that one instruction loads or stores.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T elements[kCount];
};

// The 16-bit types are added in float32.
template <typename T, int kCount>
struct Sums {
  using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;
  Sum sums[kCount];

  template <typename Term>
  PREFLIGHT_ON_BOTH void Add(const Term (&terms)[kCount], Sum scale) {
    PREFLIGHT_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] += scale * static_cast<Sum>(terms[i]);
  }
  PREFLIGHT_ON_BOTH Pack<T, kCount> Over(Sum divisor) const {
    Pack<T, kCount> pack;
    PREFLIGHT_UNROLL
    for (int i = 0; i < kCount; ++i) pack.elements[i] = static_cast<T>(divisor == 1 ? sums[i] : sums[i] / divisor);
    return pack;
  }
};

// A thread for each pack of each bag. It pools in registers.
template <typename T, int kCount>
struct Pool {
  using Sum = typename Sums<T, kCount>::Sum;
  Walk walk;
  Bags bags;
  Report* report;
  const T* table;
  const T* weights;
  bool mean;
  Pack<T, kCount>* out;

  PREFLIGHT_ON_BOTH void operator()(int64_t thread) const {
    const int64_t bag = Walk::Divide(thread, walk.width / kCount);
    const T* column = table + (((thread * kCount) - (bag * walk.width)) * walk.step);
    const int64_t first = bags.Start(bag);
    const int64_t end = bags.Start(bag + 1);
    Sums<T, kCount> total = {};
    for (int64_t position = first; position < end; position += kLoadsInFlight) {
      Pack<T, kCount> packs[kLoadsInFlight] = {};
      PREFLIGHT_UNROLL
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (int64_t target = 0; position + k < end && FindTarget(walk, position + k, report, target))
          packs[k] = *reinterpret_cast<const Pack<T, kCount>*>(column + target);
      }
      PREFLIGHT_UNROLL
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (position + k < end) total.Add(packs[k].elements, weights ? static_cast<Sum>(weights[position + k]) : 1);
      }
    }
    out[thread] = total.Over(mean && end > first ? static_cast<Sum>(end - first) : 1);
  }
};

// What one id adds to the gradient: a factor times a row of grad_output.
template <typename T, int kCount>
struct Terms {
  using Sum = typename Sums<T, kCount>::Sum;
  const Pack<T, kCount>* grad;
  int64_t packs;  // In a row.
  Bags bags;      // Its count is 0 for a lookup without bags.
  const T* weights;
  bool mean;

  PREFLIGHT_ON_BOTH void AddTo(Sums<T, kCount>& total, int64_t position, int64_t column) const {
    const int64_t row = bags.count == 0 ? position : BagOf(position);
    Sum scale = weights ? static_cast<Sum>(weights[position]) : 1;
    if (mean) scale = 1 / static_cast<Sum>(bags.Start(row + 1) - bags.Start(row));
    const Pack<T, kCount> pack = grad[(row * packs) + column];
    total.Add(pack.elements, scale);
  }

  PREFLIGHT_ON_BOTH int64_t BagOf(int64_t position) const {
    if (bags.offsets.data == nullptr) return Walk::Divide(position, Walk::Divide(bags.ids, bags.count));
    int64_t low = 0;
    for (int64_t high = bags.count; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (bags.Start(middle) <= position ? low : high) = middle;
    }
    return low;
  }
};

// The values of the sparse gradient of bags.
template <typename T, int kCount>
struct Spread {
  Terms<T, kCount> terms;
  Pack<T, kCount>* out;
  PREFLIGHT_ON_BOTH void operator()(int64_t thread) const {
    const int64_t position = Walk::Divide(thread, terms.packs);
    Sums<T, kCount> total = {};
    terms.AddTo(total, position, thread - (position * terms.packs));
    out[thread] = total.Over(1);
  }
};

// The ids, sorted by their row of the gradient. A run is those of one row.
struct Sorted {
  const uint64_t* rows;
  const int64_t* positions;
  int64_t* starts;  // For each run, and the end.
  int64_t ids;

  PREFLIGHT_ON_BOTH bool StartsRun(int64_t i) const { return i == 0 || rows[i] != rows[i - 1]; }
};

struct MarkRuns {
  Sorted sorted;
  int64_t* marks;
  PREFLIGHT_ON_BOTH void operator()(int64_t i) const { marks[i] = sorted.StartsRun(i) ? 1 : 0; }
};

struct ListRuns {
  Sorted sorted;
  const int64_t* runs_so_far;
  Report* report;
  PREFLIGHT_ON_BOTH void operator()(int64_t i) const {
    if (sorted.StartsRun(i)) sorted.starts[runs_so_far[i] - 1] = i;
    if (i + 1 < sorted.ids) return;
    sorted.starts[runs_so_far[i]] = sorted.ids;
    report->runs = report->failed() ? 0 : runs_so_far[i];
  }
};

// A segmented sum that stays balanced when one run has most of the ids. Level L holds the sum of each aligned tile of
// 32^L sorted ids that lies within one run. A run then takes at most 62 terms from each level, in a fixed order.
template <typename T, int kCount>
struct SumLevel {
  static constexpr int kTileBits = 5;
  Terms<T, kCount> terms;
  Sorted sorted;
  const Report* report;
  Sums<T, kCount>* tiles;  // Of all levels, from 1 up.
  int level;               // To be summed; or -1 for the runs.
  Pack<T, kCount>* out;
  int64_t out_pitch;  // In packs; or 0 for one run after the other.

  PREFLIGHT_ON_BOTH int64_t TilesBelow(int of_level) const {
    int64_t count = 0;
    for (int lower = 1; lower < of_level; ++lower) count += sorted.ids >> (lower * kTileBits);
    return count;
  }

  PREFLIGHT_ON_BOTH Sums<T, kCount> Total(int64_t first, int64_t end, int64_t largest, int64_t column) const {
    Sums<T, kCount> total = {};
    while (first < end) {
      int from = 0;
      for (int64_t size = 1 << kTileBits; size <= largest && (first & (size - 1)) == 0 && first + size <= end;
           size <<= kTileBits)
        ++from;
      if (from == 0) {
        terms.AddTo(total, sorted.positions[first], column);
      } else {
        total.Add(tiles[((TilesBelow(from) + (first >> (from * kTileBits))) * terms.packs) + column].sums, 1);
      }
      first += int64_t{1} << (from * kTileBits);
    }
    return total;
  }

  PREFLIGHT_ON_BOTH void operator()(int64_t thread) const {
    const int64_t item = Walk::Divide(thread, terms.packs);
    const int64_t column = thread - (item * terms.packs);
    if (level > 0) {
      const int64_t size = int64_t{1} << (level * kTileBits);
      if (sorted.rows[item * size] != sorted.rows[((item + 1) * size) - 1]) return;
      tiles[(TilesBelow(level) * terms.packs) + thread] = Total(item * size, (item + 1) * size, size - 1, column);
    } else if (item < report->runs) {
      const int64_t first = sorted.starts[item];
      const int64_t place = out_pitch == 0 ? thread : (static_cast<int64_t>(sorted.rows[first]) * out_pitch) + column;
      out[place] = Total(first, sorted.starts[item + 1], sorted.ids, column).Over(1);
    }
  }
};

// The axes that a COO tensor has coordinates for.
struct SparseAxes {
  int rank;
  int64_t sizes[kMaxRank];
  int64_t* indices;

  PREFLIGHT_ON_BOTH void Spell(int64_t cell, int64_t entry, int64_t entries) const {
    for (int axis = rank - 1; axis >= 0; --axis) {
      const int64_t rest = axis == 0 ? 0 : Walk::Divide(cell, sizes[axis]);
      indices[(axis * entries) + entry] = cell - (rest * sizes[axis]);
      cell = rest;
    }
  }
};

struct SpellIds {
  Walk walk;
  SparseAxes axes;
  Report* report;
  PREFLIGHT_ON_BOTH void operator()(int64_t position) const {
    if (int64_t cell = 0; FindTarget(walk, position, report, cell)) axes.Spell(cell, position, walk.ids);
  }
};

struct SpellRuns {
  Sorted sorted;
  SparseAxes axes;
  const Report* report;
  int64_t width;  // The entries of one run.
  int64_t pitch;
  PREFLIGHT_ON_BOTH void operator()(int64_t entry) const {
    const int64_t run = Walk::Divide(entry, width);
    if (run >= report->runs) return;
    const auto row = static_cast<int64_t>(sorted.rows[sorted.starts[run]]);
    axes.Spell((row * pitch) + entry - (run * width), entry, report->runs * width);
  }
};

}  // namespace preflight::kernels::gpu

#endif  // KERNELS_CUDA_BODIES_H_
