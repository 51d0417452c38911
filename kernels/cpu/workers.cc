#include "kernels/cpu/workers.h"

#include <atomic>

#include "hwy/contrib/thread_pool/thread_pool.h"
#include "kernels/cpu/simd.h"

namespace preflight::kernels::cpu {

Workers::Workers(int threads) : threads_(std::clamp(threads, 1, 256)) {}
Workers::~Workers() = default;

int64_t Workers::PiecesFor(int64_t bytes, int64_t most_for_each_thread) const {
  constexpr int64_t kLeastBytes = 256 << 10;  // Waking a thread takes about as long as moving these.
  return threads_ == 1 ? 1 : std::clamp<int64_t>(bytes / kLeastBytes, 1, threads_ * most_for_each_thread);
}

bool Workers::RunAll(int64_t pieces, const void* closure, bool (*call)(const void*, int64_t)) {
  if (!pool_) pool_ = std::make_unique<hwy::ThreadPool>(threads_ - 1);
  std::atomic<bool> all = true;
  pool_->Run(0, pieces, [&](uint64_t piece, size_t /*thread*/) {
    if (!call(closure, static_cast<int64_t>(piece))) all = false;
    FinishStores();
  });
  return all;
}

}  // namespace preflight::kernels::cpu
