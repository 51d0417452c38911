#include "kernels/cpu/backend.h"

#include <cstring>
#include <limits>

#include "kernels/cpu/passes.h"
#include "kernels/cpu/targets.h"
#include "kernels/rules.h"

namespace preflight::kernels {
namespace {

// Threads only note that some id is wrong. This finds the first, so that the message does not depend on them.
std::string FirstWrongId(const Call& call) {
  const Walk walk = WalkOf(call, ExpandedRunAxes(call));
  for (int64_t position = 0; position < walk.ids; ++position) {
    const int64_t id = walk.index[walk.PlaceOf(position).in_index];
    if (!walk.Allows(id)) return IdOutOfRange(call.lookup, IndexPosition(call.lookup, walk, position), id);
  }
  return "the index changed while it was being read";
}

std::string FirstWrongOffset(const Lookup& lookup) {
  const Bags bags = BagsOf(lookup);
  for (int64_t position = 0; position < bags.offset_count; ++position) {
    if (!bags.OffsetIsRight(position)) return BadOffset(lookup, position, bags.offsets[position]);
  }
  return "";
}

// AMD's cores stream what outgrows the cache up to three times as fast as they store it, and prefetching slows their
// stores. Intel's gain from prefetching, and not from streaming.
bool PrefersStreaming() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

class CpuBackend : public Backend {
 public:
  CpuBackend(int threads, int64_t least_streamed_bytes)
      : workers_(threads), least_streamed_bytes_(least_streamed_bytes) {}

  Outcome Run(const Call& call) override {
    std::string fault = FaultOf(call);
    if (fault.empty() && IsBag(call.lookup.op)) fault = FirstWrongOffset(call.lookup);
    if (!fault.empty()) return {fault};
    const std::optional<int64_t> entries = RunPass(call);
    cpu::FinishStores();
    return entries ? Outcome{.entries = *entries} : Outcome{FirstWrongId(call)};
  }

 private:
  // By the size of a dense gradient, or else of all that is picked. ShapesOf would double the time of a tiny call.
  cpu::Stores StoresFor(const Call& call) const {
    const Tensor& input = call.lookup.input;
    const bool dense = call.pass == Pass::kDenseBackward;
    const int64_t width = dense || call.lookup.op == Op::kGather ? 1 : input.shape[1];
    const int64_t count = Elements(dense ? input.shape : call.lookup.index.shape);
    const int moves = call.pass == Pass::kForward ? 2 : 1;  // It reads as much as it writes.
    if (__int128_t{count} * width >= least_streamed_bytes_ / (int64_t{moves} * SizeOf(input.dtype)))
      return cpu::Stores::kStreamed;
    return PrefersStreaming() ? cpu::Stores::kPlain : cpu::Stores::kPrefetched;
  }

  std::optional<int64_t> RunPass(const Call& call) {
    const cpu::Stores stores = StoresFor(call);
    if (Elements(call.lookup.index.shape) == 0) {
      cpu::Clear(call.values, Bytes(ShapesOf(call).values, call.lookup.input.dtype), stores, workers_);
      return 0;
    }
    if (call.pass == Pass::kForward) return cpu::Forward(call, stores, workers_) ? std::optional(0) : std::nullopt;
    const cpu::RowMajor grad(call.grad_output, workers_);
    if (call.pass == Pass::kSparseBackward) return cpu::SparseBackward(call, grad.data(), stores, workers_);
    if (call.pass == Pass::kCoalescedBackward) return cpu::CoalescedBackward(call, grad.data(), workers_);
    return cpu::DenseBackward(call, grad.data(), stores, workers_) ? std::optional(0) : std::nullopt;
  }

  cpu::Workers workers_;
  int64_t least_streamed_bytes_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int threads) {
  constexpr int64_t kCacheBytes = 32 << 20;  // Of one group of cores.
  return MakeStreamingCpuBackend(threads, PrefersStreaming() ? kCacheBytes : std::numeric_limits<int64_t>::max());
}

std::unique_ptr<Backend> MakeStreamingCpuBackend(int threads, int64_t least_streamed_bytes) {
  return std::make_unique<CpuBackend>(threads, least_streamed_bytes);
}

}  // namespace preflight::kernels
