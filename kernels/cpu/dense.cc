#include <vector>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/passes.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/targets.h"
#include "kernels/rules.h"

namespace preflight::kernels::cpu {
namespace {

// The cells [low, high) have one owner, which clears them and adds to them in the index's order.
template <typename T>
bool ScatterInto(const Walk& walk, int64_t first, int64_t end, int64_t low, int64_t high, const T* grad, T* out,
                 Stores stores) {
  constexpr int64_t kMostBytesInCache = 512 << 10;
  const int64_t bytes = (high - low) * sizeof(T);
  const bool adds_aside = sizeof(T) == 2 || (stores == Stores::kStreamed && bytes <= kMostBytesInCache);
  std::vector<SumType<T>> aside(adds_aside ? high - low : 0);
  SumType<T>* sums = aside.data();
  if constexpr (sizeof(T) > 2) {
    if (!adds_aside) ClearBytes(sums = out + low, bytes, stores);
  }
  const auto size = static_cast<uint64_t>(high - low);
  const bool allowed = ForEachBatch<128>(walk, first, end, [=](int64_t position, int64_t count, const int64_t* cells) {
    for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(grad + position + (4 * count) + i);
    for (int64_t i = 0; i < count; ++i) {
      if (static_cast<uint64_t>(cells[i] - low) < size) sums[cells[i] - low] += Widen(grad[position + i]);
    }
  });
  if constexpr (sizeof(T) == 2) {
    for (size_t i = 0; i < aside.size(); ++i) out[low + i] = hwy::ConvertScalarTo<T>(aside[i]);
  } else if (adds_aside) {
    StreamBytes(sums, bytes, out + low);
  }
  return allowed;
}

// A few slabs at a time, so that their cells are still in the cache from being cleared.
template <typename T>
bool Scatter(const Walk& walk, const T* grad, T* out, Stores stores, Workers& workers) {
  constexpr int64_t kCellsAtATime = 4096;
  const int64_t slabs = walk.ids / walk.slab_ids;
  const int64_t bytes = (walk.rows * sizeof(T)) + (walk.ids * 16);
  if (const int64_t owners = workers.PiecesFor(bytes, 1); slabs < owners) {
    return workers.All(owners, [&](int64_t owner) {
      return ScatterInto(walk, 0, walk.ids, Workers::Cut(walk.rows, owner, owners),
                         Workers::Cut(walk.rows, owner + 1, owners), grad, out, stores);
    });
  }
  const int64_t step = std::max<int64_t>(kCellsAtATime / std::max<int64_t>(walk.rows / slabs, 1), 1);
  const auto base = [&](int64_t slab) { return slab == slabs ? walk.rows : walk.PlaceOf(slab * walk.slab_ids).base; };
  return workers.AllOf(slabs, bytes / slabs, [&](int64_t first, int64_t end) {
    for (int64_t next = 0; first < end; first = next) {
      next = std::min(first + step, end);
      if (!ScatterInto(walk, first * walk.slab_ids, next * walk.slab_ids, base(first), base(next), grad, out, stores))
        return false;
    }
    return true;
  });
}

// Writes each byte of the gradient once: a sum, or a zero between two sums.
bool SumByRow(const Call& call, const Walk& walk, const void* grad, Stores stores, Workers& workers) {
  const std::optional<Runs> runs = Runs::Find(call.lookup, walk, workers);
  if (!runs) return false;
  RowSums sums = runs->Sums(call, walk, grad);
  sums.out_pitch = walk.pitch;
  sums.stores = stores;
  const int64_t* rows = sums.out_rows = runs->rows.get();
  const int64_t unit = SizeOf(sums.dtype);
  const auto clear = [&](int64_t from, int64_t to) {
    if (from < to) ClearBytes(static_cast<char*>(call.values) + (from * unit), (to - from) * unit, stores);
  };
  const int64_t row_bytes = (walk.pitch + (walk.ids * walk.width / walk.rows)) * unit;
  return workers.AllOf(walk.rows, row_bytes, [&](int64_t first_row, int64_t end_row) {
    const int64_t first = std::lower_bound(rows, rows + runs->count, first_row) - rows;
    const int64_t end = std::lower_bound(rows, rows + runs->count, end_row) - rows;
    clear(first_row * walk.pitch, (first == end ? end_row : rows[first]) * walk.pitch);
    SumRows(sums, first, end);
    if (first < end) clear((rows[end - 1] * walk.pitch) + walk.width, end_row * walk.pitch);
    return true;
  });
}

}  // namespace

void Clear(void* memory, int64_t bytes, Stores stores, Workers& workers) {
  workers.AllOf(bytes, 1, [&](int64_t first, int64_t end) {
    ClearBytes(static_cast<char*>(memory) + first, end - first, stores);
    return true;
  });
}

bool DenseBackward(const Call& call, const void* grad, Stores stores, Workers& workers) {
  const Walk walk = FindWalk(call, workers);
  if (walk.pitch != 1 || IsBag(call.lookup.op)) return SumByRow(call, walk, grad, stores, workers);
  return WithFloat(call.lookup.input.dtype, [&]<typename T>(T /*type*/) {
    return Scatter(walk, static_cast<const T*>(grad), static_cast<T*>(call.values), stores, workers);
  });
}

}  // namespace preflight::kernels::cpu
