#ifndef LIB_BENCH_RUNNER_H_
#define LIB_BENCH_RUNNER_H_

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/bench/device.h"
#include "lib/bench/workload.h"

namespace preflight {

// A workload whose tensors are on a device.
class Runner {
 public:
  // Both must outlive it.
  Runner(const Workload& workload, Device& device) : workload_(workload), device_(device) {}

  // Says that one of its tensors is on the device already.
  void Share(const HostTensor& tensor, Memory on_device) { placed_[tensor.view.data] = std::move(on_device); }

  // One call, into memory that has been poisoned. It fails as the kernels do.
  absl::StatusOr<PassResult> Compute(kernels::Pass pass);

  // Starts the call of the last Compute again. It allocates and frees its results, unless it may use those of that
  // call.
  void Repeat(bool preallocated);
  absl::Status Finish();

 private:
  const Workload& workload_;
  Device& device_;
  absl::flat_hash_map<const void*, Memory> placed_;  // By the address on the host.
  kernels::Call call_;
  Memory values_;
  Memory indices_;
  int64_t value_bytes_ = 0;  // To be allocated: none for a half of a sparse gradient that is an operand.
  int64_t index_bytes_ = 0;
};

}  // namespace preflight

#endif  // LIB_BENCH_RUNNER_H_
