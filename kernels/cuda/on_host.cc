#include "kernels/cuda/on_host.h"

#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/cuda/pipeline.h"

namespace preflight::kernels {
namespace {

struct HostExecutor {
  bool dry;

  // Last thread first, so that a body that counts on the order of threads fails.
  template <typename Body>
  void Launch(int64_t threads, const Body& body) const {
    while (!dry && threads > 0) body(--threads);
  }

  void Clear(void* memory, int64_t bytes) const {
    if (!dry && bytes > 0) std::memset(memory, 0, bytes);
  }

  static void Sort(void* scratch, size_t& bytes, const uint64_t* keys, uint64_t* sorted_keys, const int64_t* values,
                   int64_t* sorted_values, int64_t count, int bits) {
    bytes = 1;
    if (scratch == nullptr) return;
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return keys[i] << (64 - bits); });
    for (int64_t i = 0; i < count; ++i)
      std::tie(sorted_keys[i], sorted_values[i]) = std::pair(keys[order[i]], values[order[i]]);
  }

  static void AddUp(void* scratch, size_t& bytes, int64_t* numbers, int64_t count) {
    bytes = 1;
    if (scratch != nullptr) std::partial_sum(numbers, numbers + count, numbers);
  }
};

class OnHost : public Backend {
 public:
  Outcome Run(const Call& call) override {
    if (std::string fault = FaultOf(call); !fault.empty()) return {fault};
    HostExecutor executor = {.dry = true};
    const int64_t bytes = gpu::Pipeline(call, executor, nullptr).Enqueue();
    constexpr uint4 kPoison = {~0U, ~0U, ~0U, ~0U};
    std::vector<uint4> workspace(bytes / sizeof(uint4), kPoison);
    executor.dry = false;
    if (gpu::Pipeline(call, executor, workspace.data()).Enqueue() > bytes) return {"the workspace was too small"};
    return gpu::Pipeline<HostExecutor>::Read(call, *reinterpret_cast<const gpu::Report*>(workspace.data()));
  }
};

}  // namespace

std::unique_ptr<Backend> MakeCudaBackendOnHost() { return std::make_unique<OnHost>(); }

}  // namespace preflight::kernels
