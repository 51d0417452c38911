#ifndef KERNELS_CUDA_PIPELINE_H_
#define KERNELS_CUDA_PIPELINE_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <tuple>

#include "kernels/cuda/bodies.h"
#include "kernels/rules.h"

namespace preflight::kernels::gpu {

// The launches of one well-formed call, in order. An Executor has these, and does nothing in a dry run:
//   Launch(threads, body), Clear(memory, bytes),
//   Sort(scratch, bytes, keys, sorted_keys, values, sorted_values, count, bits), AddUp(scratch, bytes, numbers, count).
// As in CUB, the last two only set `bytes` if `scratch` is null.
template <typename Executor>
class Pipeline {
 public:
  // The report is at the start of the workspace, which is null for a dry run.
  Pipeline(const Call& call, Executor& executor, void* workspace)
      : call_(call), lookup_(call.lookup), executor_(executor), workspace_(static_cast<char*>(workspace)) {}

  // Returns the bytes of workspace that it has used.
  int64_t Enqueue() {
    report_ = Take<Report>(1);
    executor_.Launch(1, StartReport{report_});
    if (IsBag(lookup_.op)) bags_ = BagsOf(lookup_);
    executor_.Launch(bags_.offset_count, CheckOffsets{bags_, report_});
    const bool empty = Elements(lookup_.index.shape) == 0;
    if (empty || call_.pass == Pass::kDenseBackward)
      executor_.Clear(call_.values, Bytes(ShapesOf(call_).values, lookup_.input.dtype));
    if (!empty) {
      walk_ = WalkFor(call_);
      if (call_.pass == Pass::kForward) Forward();
      if (call_.pass == Pass::kSparseBackward) Sparse();
      if (call_.pass == Pass::kDenseBackward || call_.pass == Pass::kCoalescedBackward) SortAndSum();
    }
    executor_.Launch(1, FinishReport{walk_, bags_, report_});
    return used_;
  }

  // What the report means, once it is on the host.
  static Outcome Read(const Call& call, const Report& report) {
    const Lookup& lookup = call.lookup;
    if (report.wrong_offset_at != Report::kNowhere)
      return {BadOffset(lookup, report.wrong_offset_at, report.wrong_offset)};
    if (Elements(lookup.index.shape) == 0) return {};
    const Walk walk = WalkFor(call);
    if (report.failed())
      return {IdOutOfRange(lookup, IndexPosition(lookup, walk, report.wrong_id_at), report.wrong_id)};
    if (call.pass == Pass::kCoalescedBackward) return {.entries = report.runs * EntriesOfRun(lookup, walk)};
    return {.entries = call.pass == Pass::kSparseBackward ? walk.ids : 0};
  }

 private:
  static Walk WalkFor(const Call& call) {
    return WalkOf(call, call.pass == Pass::kSparseBackward ? 0 : ExpandedRunAxes(call));
  }
  static int64_t EntriesOfRun(const Lookup& lookup, const Walk& walk) {
    return lookup.op == Op::kGather ? walk.width : 1;
  }

  template <typename T>
  T* Take(int64_t count) {
    constexpr int64_t kAlignment = 256;
    T* memory = workspace_ == nullptr ? nullptr : reinterpret_cast<T*>(workspace_ + used_);
    used_ += ((count * sizeof(T)) + kAlignment - 1) / kAlignment * kAlignment;
    return memory;
  }

  // The widest word, up to 16 bytes, at which every run starts and ends on both sides.
  static int64_t WordBytes(const Walk& walk, int64_t unit, const void* source, const void* out) {
    if (walk.step != 1) return unit;
    int64_t elements = walk.width | walk.pick_stride;
    for (int axis = 0; axis < walk.rank; ++axis)
      elements |= walk.axes[axis].size > 1 ? walk.axes[axis].target_stride : 0;
    const uint64_t bytes = (elements * unit) | reinterpret_cast<uintptr_t>(source) | reinterpret_cast<uintptr_t>(out);
    return int64_t{1} << std::countr_zero(bytes | 16);
  }

  void PickInto(const Walk& walk, const Tensor& source, void* out) {
    const int64_t unit = SizeOf(source.dtype);
    const int64_t bytes = WordBytes(walk, unit, source.data, out);
    const auto launch = [&]<typename Word>(Word /*type*/) {
      const Pick<Word> pick = {walk,
                               report_,
                               static_cast<const char*>(source.data),
                               unit,
                               walk.width * unit / bytes,
                               bytes * walk.step,
                               static_cast<Word*>(out)};
      if (bytes == sizeof(Word)) executor_.Launch(pick.threads(), pick);
    };
    launch(uint8_t{});
    launch(uint16_t{});
    launch(uint32_t{});
    launch(uint64_t{});
    launch(uint4{});
  }

  // Calls `visit` with the pack of the input's type that has 16 bytes, or else one element.
  template <typename Visit>
  void WithPack(bool wide, const Visit& visit) const {
    const auto of = [&]<typename T>(T /*type*/) { wide ? visit(Pack<T, 16 / sizeof(T)>{}) : visit(Pack<T, 1>{}); };
    if (lookup_.input.dtype == DType::kFloat16) of(__half{});
    if (lookup_.input.dtype == DType::kBFloat16) of(__nv_bfloat16{});
    if (lookup_.input.dtype == DType::kFloat32) of(0.0F);
    if (lookup_.input.dtype == DType::kFloat64) of(0.0);
  }

  template <typename T>
  const T* Weights() const {
    return lookup_.weights ? static_cast<const T*>(lookup_.weights->data) : nullptr;
  }

  void Forward() {
    if (walk_.width == 0) return executor_.Launch(walk_.ids, ListTargets{walk_, report_});
    if (!IsBag(lookup_.op)) return PickInto(walk_, lookup_.input, call_.values);
    const bool wide = WordBytes(walk_, SizeOf(lookup_.input.dtype), lookup_.input.data, call_.values) == 16;
    WithPack(wide, [&]<typename T, int kCount>(Pack<T, kCount> /*type*/) {
      executor_.Launch(bags_.count * (walk_.width / kCount),
                       Pool<T, kCount>{walk_, bags_, report_, static_cast<const T*>(lookup_.input.data), Weights<T>(),
                                       lookup_.op == Op::kBagMean, static_cast<Pack<T, kCount>*>(call_.values)});
    });
  }

  void CopyGrad(void* out) {
    const Tensor& grad = call_.grad_output;
    Walk walk = WalkOver(grad, report_ == nullptr ? nullptr : &report_->zero);
    if (IsRowMajor(grad)) std::tie(walk.width, walk.ids, walk.axes[0].size) = std::tuple(walk.ids, 1, 1);
    PickInto(walk, grad, out);
  }

  // Calls `visit` with the Terms of the call.
  template <typename Visit>
  void WithTerms(const Visit& visit) {
    const void* grad = call_.grad_output.data;
    if (!IsRowMajor(call_.grad_output)) {
      char* copy = Take<char>(Bytes(call_.grad_output.shape, call_.grad_output.dtype));
      CopyGrad(copy);
      grad = copy;
    }
    const uint64_t bytes = ((walk_.width | walk_.pitch) * SizeOf(lookup_.input.dtype)) |
                           reinterpret_cast<uintptr_t>(grad) | reinterpret_cast<uintptr_t>(call_.values);
    WithPack(bytes % 16 == 0, [&]<typename T, int kCount>(Pack<T, kCount> /*type*/) {
      visit(Terms<T, kCount>{static_cast<const Pack<T, kCount>*>(grad), walk_.width / kCount, bags_, Weights<T>(),
                             lookup_.op == Op::kBagMean});
    });
  }

  SparseAxes Axes() const {
    SparseAxes axes = {.rank = lookup_.op == Op::kGather ? static_cast<int>(lookup_.input.shape.size()) : 1};
    std::copy_n(lookup_.input.shape.begin(), axes.rank, axes.sizes);
    axes.indices = call_.indices;
    return axes;
  }

  void Sparse() {
    SparseAxes axes = Axes();
    if (call_.indices != nullptr && call_.indices == lookup_.index.data) axes.rank = 0;
    executor_.Launch(walk_.ids, SpellIds{walk_, axes, report_});
    if (!IsBag(lookup_.op)) {
      if (call_.values != call_.grad_output.data && walk_.width > 0) CopyGrad(call_.values);
      return;
    }
    WithTerms([&]<typename T, int kCount>(const Terms<T, kCount>& terms) {
      executor_.Launch(walk_.ids * terms.packs, Spread<T, kCount>{terms, static_cast<Pack<T, kCount>*>(call_.values)});
    });
  }

  Sorted SortIds() {
    const int64_t ids = walk_.ids;
    auto* rows = Take<uint64_t>(ids);
    auto* positions = Take<int64_t>(ids);
    auto* sorted_rows = Take<uint64_t>(ids);
    auto* sorted_positions = Take<int64_t>(ids);
    const Sorted sorted = {sorted_rows, sorted_positions, Take<int64_t>(ids + 1), ids};
    const int bits = std::bit_width(static_cast<uint64_t>(std::max<int64_t>(walk_.rows - 1, 1)));
    size_t to_sort = 0;
    size_t to_add = 0;
    executor_.Sort(nullptr, to_sort, rows, sorted_rows, positions, sorted_positions, ids, bits);
    executor_.AddUp(nullptr, to_add, positions, ids);
    char* scratch = Take<char>(std::max(to_sort, to_add));

    executor_.Launch(ids, ListTargets{walk_, report_, rows, positions});
    executor_.Sort(scratch, to_sort, rows, sorted_rows, positions, sorted_positions, ids, bits);
    int64_t* marks = positions;
    executor_.Launch(ids, MarkRuns{sorted, marks});
    executor_.AddUp(scratch, to_add, marks, ids);
    executor_.Launch(ids, ListRuns{sorted, marks, report_});
    return sorted;
  }

  void SortAndSum() {
    const Sorted sorted = SortIds();
    const bool dense = call_.pass == Pass::kDenseBackward;
    const int64_t most_runs = std::min(walk_.ids, walk_.rows);
    WithTerms([&]<typename T, int kCount>(const Terms<T, kCount>& terms) {
      using Level = SumLevel<T, kCount>;
      auto* tiles = Take<Sums<T, kCount>>(walk_.ids / ((1 << Level::kTileBits) - 1) * terms.packs);
      Level level = {terms,
                     sorted,
                     report_,
                     tiles,
                     1,
                     static_cast<Pack<T, kCount>*>(call_.values),
                     dense ? walk_.pitch / kCount : 0};
      for (int64_t count = walk_.ids >> Level::kTileBits; count > 0; count >>= Level::kTileBits, ++level.level)
        executor_.Launch(count * terms.packs, level);
      level.level = -1;
      executor_.Launch(most_runs * terms.packs, level);
    });
    if (dense) return;
    const int64_t width = EntriesOfRun(lookup_, walk_);
    const int64_t pitch = lookup_.op == Op::kGather ? walk_.pitch : 1;
    executor_.Launch(most_runs * width, SpellRuns{sorted, Axes(), report_, width, pitch});
  }

  const Call& call_;
  const Lookup& lookup_;
  Executor& executor_;
  char* workspace_;
  int64_t used_ = 0;
  Report* report_ = nullptr;
  Walk walk_ = {};
  Bags bags_;
};

}  // namespace preflight::kernels::gpu

#endif  // KERNELS_CUDA_PIPELINE_H_
