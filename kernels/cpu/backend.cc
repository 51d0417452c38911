#include "kernels/cpu/backend.h"

#include <cstring>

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

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : workers_(threads) {}

  Outcome Run(const Call& call) override {
    std::string fault = FaultOf(call);
    if (fault.empty() && IsBag(call.lookup.op)) fault = FirstWrongOffset(call.lookup);
    if (!fault.empty()) return {fault};
    if (Elements(call.lookup.index.shape) == 0) {
      cpu::Clear(call.values, Bytes(ShapesOf(call).values, call.lookup.input.dtype), workers_);
      return {};
    }
    const std::optional<int64_t> entries = RunPass(call);
    return entries ? Outcome{.entries = *entries} : Outcome{FirstWrongId(call)};
  }

 private:
  std::optional<int64_t> RunPass(const Call& call) {
    if (call.pass == Pass::kForward) return cpu::Forward(call, workers_) ? std::optional(0) : std::nullopt;
    const cpu::RowMajor grad(call.grad_output, workers_);
    if (call.pass == Pass::kSparseBackward) return cpu::SparseBackward(call, grad.data(), workers_);
    if (call.pass == Pass::kCoalescedBackward) return cpu::CoalescedBackward(call, grad.data(), workers_);
    return cpu::DenseBackward(call, grad.data(), workers_) ? std::optional(0) : std::nullopt;
  }

  cpu::Workers workers_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int threads) { return std::make_unique<CpuBackend>(threads); }

}  // namespace preflight::kernels
