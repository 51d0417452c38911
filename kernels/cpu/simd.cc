#include "kernels/cpu/simd.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "hwy/cache_control.h"
#include "kernels/cpu/floats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd.cc"
#include "hwy/foreach_target.h"
// After the one above, which has this file compiled once for each instruction set.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace preflight::kernels::cpu::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kLineBytes = 64;
// How far ahead of its use memory is asked for: enough to keep all of a core's line fill buffers busy.
constexpr int64_t kBytesAhead = 2048;

HWY_INLINE void Prefetch(const void* start, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(static_cast<const char*>(start) + at);
}

HWY_INLINE bool StreamsRows(Stores stores, const void* first_row, int64_t pitch_bytes) {
  return stores == Stores::kStreamed && (reinterpret_cast<uintptr_t>(first_row) | pitch_bytes) % kLineBytes == 0;
}

// Where the whole cache lines among these bytes start and end.
HWY_INLINE std::pair<int64_t, int64_t> WholeLines(const void* start, int64_t bytes) {
  const int64_t first = std::min<int64_t>(-reinterpret_cast<uintptr_t>(start) % kLineBytes, bytes);
  return {first, bytes - ((bytes - first) % kLineBytes)};
}

template <typename Id>
bool ResolveIds(const Id* ids, const Walk& walk, int64_t count, int64_t base, int64_t step, int64_t* targets) {
  const hn::ScalableTag<uint64_t> d;
  const hn::RebindToSigned<decltype(d)> d_signed;
  const hn::Rebind<Id, decltype(d)> d_id;
  const int64_t lanes = hn::Lanes(d);
  const auto limit = hn::Set(d, walk.limit);
  const auto stride = hn::Set(d, walk.pick_stride);
  const bool scaled = walk.pick_stride != 1;
  auto bases = hn::Add(hn::Set(d, base), hn::Mul(hn::Iota(d, 0), hn::Set(d, step)));
  auto allowed = hn::Eq(limit, limit);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes, bases = hn::Add(bases, hn::Set(d, lanes * step))) {
    __builtin_prefetch(ids + i + (kBytesAhead / sizeof(Id)));
    hn::Vec<decltype(d)> id;
    if constexpr (sizeof(Id) == 8) {
      id = hn::BitCast(d, hn::LoadU(d_id, ids + i));
    } else {
      id = hn::BitCast(d, hn::PromoteTo(d_signed, hn::LoadU(d_id, ids + i)));
    }
    allowed = hn::And(allowed, hn::Lt(id, limit));
    hn::StoreU(hn::BitCast(d_signed, hn::Add(bases, scaled ? hn::Mul(id, stride) : id)), d_signed, targets + i);
  }
  for (; i < count; ++i) {
    if (!walk.Allows(ids[i])) return false;
    targets[i] = base + (i * step) + (ids[i] * walk.pick_stride);
  }
  return hn::AllTrue(d, allowed);
}

bool ResolveLine(const Walk& walk, int64_t first, int64_t count, int64_t base, int64_t step, int64_t* targets) {
  const void* ids = walk.index.data;
  return walk.index.wide ? ResolveIds(static_cast<const int64_t*>(ids) + first, walk, count, base, step, targets)
                         : ResolveIds(static_cast<const int32_t*>(ids) + first, walk, count, base, step, targets);
}

template <typename Id>
bool IdsAreConstant(const Id* ids, int64_t lines, int64_t length) {
  const hn::ScalableTag<Id> d;
  const int64_t lanes = hn::Lanes(d);
  for (; lines > 0; --lines, ids += length) {
    const auto first = hn::Set(d, ids[0]);
    auto difference = hn::Zero(d);
    int64_t i = 0;
    for (; i + lanes <= length; i += lanes) {
      __builtin_prefetch(ids + i + (kBytesAhead / sizeof(Id)));
      difference = hn::Or(difference, hn::Xor(first, hn::LoadU(d, ids + i)));
    }
    if (i < length) difference = hn::Or(difference, hn::Xor(first, hn::LoadNOr(first, d, ids + i, length - i)));
    if (!hn::AllTrue(d, hn::Eq(difference, hn::Zero(d)))) return false;
  }
  return true;
}

bool LinesAreConstant(Integers ids, int64_t first, int64_t lines, int64_t length) {
  return ids.wide ? IdsAreConstant(static_cast<const int64_t*>(ids.data) + first, lines, length)
                  : IdsAreConstant(static_cast<const int32_t*>(ids.data) + first, lines, length);
}

void FillSteps(int64_t start, int64_t step, int64_t count, int64_t* numbers) {
  const hn::ScalableTag<int64_t> d;
  const int64_t lanes = hn::Lanes(d);
  auto next = hn::Add(hn::Set(d, start), hn::Mul(hn::Iota(d, 0), hn::Set(d, step)));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes, next = hn::Add(next, hn::Set(d, lanes * step))) {
    __builtin_prefetch(numbers + i + (kBytesAhead / sizeof(int64_t)), 1);
    hn::StoreU(next, d, numbers + i);
  }
  for (; i < count; ++i) numbers[i] = start + (i * step);
}

void ClearBytes(void* memory, int64_t bytes, Stores stores) {
  const hn::ScalableTag<uint8_t> d;
  const int64_t lanes = hn::Lanes(d);
  auto* to = static_cast<uint8_t*>(memory);
  if (stores == Stores::kStreamed) {
    const auto [first, end] = WholeLines(to, bytes);
    if (first > 0) std::memset(to, 0, first);
    for (int64_t at = first; at < end; at += lanes) hn::Stream(hn::Zero(d), d, to + at);
    if (end < bytes) std::memset(to + end, 0, bytes - end);
    return;
  }
  int64_t at = 0;
  for (; at + lanes <= bytes; at += lanes) {
    if (stores == Stores::kPrefetched) __builtin_prefetch(to + at + kBytesAhead, 1);
    hn::StoreU(hn::Zero(d), d, to + at);
  }
  if (at < bytes) hn::StoreN(hn::Zero(d), d, to + at, bytes - at);
}

void StreamBytes(const void* source, int64_t bytes, void* out) {
  const hn::ScalableTag<uint8_t> d;
  const int64_t lanes = hn::Lanes(d);
  const auto* from = static_cast<const uint8_t*>(source);
  auto* to = static_cast<uint8_t*>(out);
  const auto [first, end] = WholeLines(to, bytes);
  std::copy_n(from, first, to);
  for (int64_t at = first; at < end; at += lanes) hn::Stream(hn::LoadU(d, from + at), d, to + at);
  std::copy_n(from + end, bytes - end, to + end);
}

template <Stores kStores>
void CopyRunsWith(const char* source, const int64_t* offsets, int64_t count, int64_t unit, int64_t bytes, char* out) {
  const hn::ScalableTag<uint8_t> d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t runs_ahead = std::clamp<int64_t>(kBytesAhead / bytes, 1, 32);
  // Within a long run, the processor fetches ahead by itself.
  const int64_t fetched = std::min(bytes, 2 * kBytesAhead);
  for (int64_t run = 0; run < std::min(runs_ahead, count); ++run) Prefetch(source + (offsets[run] * unit), fetched);
  for (int64_t run = 0; run < count; ++run, out += bytes) {
    const auto* from = reinterpret_cast<const uint8_t*>(source + (offsets[run] * unit));
    const char* later = source + (offsets[std::min(run + runs_ahead, count - 1)] * unit);
    auto* to = reinterpret_cast<uint8_t*>(out);
    int64_t at = 0;
    for (; at + lanes <= bytes; at += lanes) {
      if (at < fetched) __builtin_prefetch(later + at);
      if constexpr (kStores == Stores::kStreamed) {
        hn::Stream(hn::LoadU(d, from + at), d, to + at);
      } else {
        if constexpr (kStores == Stores::kPrefetched) __builtin_prefetch(to + at + kBytesAhead, 1);
        hn::StoreU(hn::LoadU(d, from + at), d, to + at);
      }
    }
    __builtin_prefetch(later + bytes - 1);
    if (at < bytes) hn::StoreN(hn::LoadN(d, from + at, bytes - at), d, to + at, bytes - at);
  }
}

void CopyRuns(const char* source, const int64_t* offsets, int64_t count, int64_t unit, int64_t bytes, char* out,
              Stores stores) {
  const auto copy = StreamsRows(stores, out, bytes) ? CopyRunsWith<Stores::kStreamed>
                    : stores == Stores::kPrefetched ? CopyRunsWith<Stores::kPrefetched>
                                                    : CopyRunsWith<Stores::kPlain>;
  copy(source, offsets, count, unit, bytes, out);
}

// Reads and writes vectors of T as vectors of the type that T is added in.
template <typename T>
struct Lanes {
  using Tag = hn::ScalableTag<SumType<T>>;
  using Narrow = hn::Rebind<T, Tag>;

  template <bool kPartial>
  static HWY_INLINE hn::Vec<Tag> Load(const T* from, int64_t count) {
    const auto loaded = kPartial ? hn::LoadN(Narrow(), from, count) : hn::LoadU(Narrow(), from);
    if constexpr (sizeof(T) == 2) {
      return hn::PromoteTo(Tag(), loaded);
    } else {
      return loaded;
    }
  }

  template <bool kPartial>
  static HWY_INLINE void Store(hn::Vec<Tag> sums, T* to, int64_t count, bool streams) {
    hn::Vec<Narrow> narrow;
    if constexpr (sizeof(T) == 2) {
      narrow = hn::DemoteTo(Narrow(), sums);
    } else {
      narrow = sums;
    }
    // No instruction streams a part of a register.
    if constexpr (!kPartial && Narrow().MaxBytes() >= 16) {
      if (streams) return hn::Stream(narrow, Narrow(), to);
    }
    kPartial ? hn::StoreN(narrow, Narrow(), to, count) : hn::StoreU(narrow, Narrow(), to);
  }
};

// kVectors vectors of one sum, from `column` on. They stay in registers, so the rows themselves never reach memory.
template <typename T, int kVectors, bool kPartial>
HWY_INLINE void SumColumns(const RowSums& sums, int64_t sum, int64_t column, int64_t last_row, T* out) {
  const typename Lanes<T>::Tag d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t bytes = kVectors * lanes * sizeof(T);
  const int64_t rows_ahead = std::clamp<int64_t>(2 * kBytesAhead / (sums.width * sizeof(T)), 1, 32);
  const T* source = static_cast<const T*>(sums.source) + column;
  const int64_t first = sums.starts[sum];
  const int64_t end = sums.starts[sum + 1];
  hn::Vec<decltype(d)> totals[kVectors];
  for (int v = 0; v < kVectors; ++v) totals[v] = hn::Zero(d);
  for (int64_t i = first; i < end; ++i) {
    Prefetch(source + (sums.rows[std::min(i + rows_ahead, last_row)] * sums.source_pitch), bytes);
    const T* row = source + (sums.rows[i] * sums.source_pitch);
    const auto scale = hn::Set(d, sums.scales == nullptr ? 1 : static_cast<SumType<T>>(sums.scales[i]));
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v)
      totals[v] =
          hn::MulAdd(scale, Lanes<T>::template Load<kPartial>(row + (v * lanes), sums.width - column), totals[v]);
  }
  const bool streams = StreamsRows(sums.stores, out, sums.width * sizeof(T));
  const bool divides = sums.mean && end > first;
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) {
    const auto total = divides ? hn::Div(totals[v], hn::Set(d, static_cast<SumType<T>>(end - first))) : totals[v];
    Lanes<T>::template Store<kPartial>(total, out + column + (v * lanes), sums.width - column, streams);
  }
}

template <typename T>
void SumRowsOf(const RowSums& sums, int64_t first, int64_t end) {
  const int64_t lanes = hn::Lanes(typename Lanes<T>::Tag());
  const int64_t last_row = sums.starts[end] - 1;
  T* written = nullptr;
  for (int64_t sum = first; sum < end; ++sum) {
    T* out = static_cast<T*>(sums.out) + ((sums.out_rows == nullptr ? sum : sums.out_rows[sum]) * sums.out_pitch);
    if (written != nullptr && written < out)
      HWY_NAMESPACE::ClearBytes(written, (out - written) * sizeof(T), sums.stores);
    written = out + sums.width;
    int64_t column = 0;
    const auto take = [&](int64_t vectors) { return (column += vectors * lanes) - (vectors * lanes); };
    while (column + (8 * lanes) <= sums.width) SumColumns<T, 8, false>(sums, sum, take(8), last_row, out);
    if (column + (4 * lanes) <= sums.width) SumColumns<T, 4, false>(sums, sum, take(4), last_row, out);
    if (column + (2 * lanes) <= sums.width) SumColumns<T, 2, false>(sums, sum, take(2), last_row, out);
    if (column + lanes <= sums.width) SumColumns<T, 1, false>(sums, sum, take(1), last_row, out);
    if (column < sums.width) SumColumns<T, 1, true>(sums, sum, column, last_row, out);
  }
}

void SumRows(const RowSums& sums, int64_t first, int64_t end) {
  if (sums.dtype == DType::kFloat16) SumRowsOf<hwy::float16_t>(sums, first, end);
  if (sums.dtype == DType::kBFloat16) SumRowsOf<hwy::bfloat16_t>(sums, first, end);
  if (sums.dtype == DType::kFloat32) SumRowsOf<float>(sums, first, end);
  if (sums.dtype == DType::kFloat64) SumRowsOf<double>(sums, first, end);
}

}  // namespace
}  // namespace preflight::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace preflight::kernels::cpu {

HWY_EXPORT(ResolveLine);
HWY_EXPORT(LinesAreConstant);
HWY_EXPORT(FillSteps);
HWY_EXPORT(ClearBytes);
HWY_EXPORT(StreamBytes);
HWY_EXPORT(CopyRuns);
HWY_EXPORT(SumRows);

void FinishStores() { hwy::FlushStream(); }
bool ResolveLine(const Walk& walk, int64_t first, int64_t count, int64_t base, int64_t step, int64_t* targets) {
  return HWY_DYNAMIC_DISPATCH(ResolveLine)(walk, first, count, base, step, targets);
}
bool LinesAreConstant(Integers ids, int64_t first, int64_t lines, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(LinesAreConstant)(ids, first, lines, length);
}
void FillSteps(int64_t start, int64_t step, int64_t count, int64_t* numbers) {
  HWY_DYNAMIC_DISPATCH(FillSteps)(start, step, count, numbers);
}
void ClearBytes(void* memory, int64_t bytes, Stores stores) { HWY_DYNAMIC_DISPATCH(ClearBytes)(memory, bytes, stores); }
void StreamBytes(const void* source, int64_t bytes, void* out) {
  HWY_DYNAMIC_DISPATCH(StreamBytes)(source, bytes, out);
}
void CopyRuns(const char* source, const int64_t* offsets, int64_t count, int64_t unit, int64_t bytes, char* out,
              Stores stores) {
  HWY_DYNAMIC_DISPATCH(CopyRuns)(source, offsets, count, unit, bytes, out, stores);
}
void SumRows(const RowSums& sums, int64_t first, int64_t end) { HWY_DYNAMIC_DISPATCH(SumRows)(sums, first, end); }

}  // namespace preflight::kernels::cpu
#endif
