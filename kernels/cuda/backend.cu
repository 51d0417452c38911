#include <cuda_runtime.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/pipeline.h"

namespace preflight::kernels {
namespace {

// As a grid constant, the body's arrays are read where they are, and not copied to each thread's stack.
template <typename Body>
__global__ void __launch_bounds__(gpu::kBlockThreads) RunBody(int64_t threads, const __grid_constant__ Body body) {
  const int64_t grid = int64_t{gridDim.x} * gpu::kBlockThreads;
  for (int64_t thread = (int64_t{blockIdx.x} * gpu::kBlockThreads) + threadIdx.x; thread < threads; thread += grid)
    body(thread);
}

class StreamExecutor {
 public:
  StreamExecutor(cudaStream_t stream, bool dry) : stream_(stream), dry_(dry) {}

  cudaError_t error() const { return error_; }

  template <typename Body>
  void Launch(int64_t threads, const Body& body) {
    constexpr int64_t kMostBlocks = 1 << 20;
    if (dry_ || threads == 0) return;
    const int64_t blocks = std::min((threads + gpu::kBlockThreads - 1) / gpu::kBlockThreads, kMostBlocks);
    RunBody<<<static_cast<unsigned>(blocks), gpu::kBlockThreads, 0, stream_>>>(threads, body);
    Note(cudaGetLastError());
  }

  void Clear(void* memory, int64_t bytes) {
    if (!dry_ && bytes > 0) Note(cudaMemsetAsync(memory, 0, bytes, stream_));
  }

  void Sort(void* scratch, size_t& bytes, const uint64_t* keys, uint64_t* sorted_keys, const int64_t* values,
            int64_t* sorted_values, int64_t count, int bits) {
    Note(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted_keys, values, sorted_values, count, 0, bits,
                                         stream_));
  }

  void AddUp(void* scratch, size_t& bytes, int64_t* numbers, int64_t count) {
    Note(cub::DeviceScan::InclusiveSum(scratch, bytes, numbers, numbers, count, stream_));
  }

 private:
  void Note(cudaError_t error) {
    if (error_ == cudaSuccess) error_ = error;
  }

  cudaStream_t stream_;
  bool dry_;
  cudaError_t error_ = cudaSuccess;
};

using Pipeline = gpu::Pipeline<StreamExecutor>;

std::string TextOf(cudaError_t error) {
  return error == cudaSuccess ? "" : std::string("CUDA: ") + cudaGetErrorString(error);
}

}  // namespace

int64_t CudaBackend::WorkspaceBytes(const Call& call) {
  if (!FaultOf(call).empty()) return 0;
  StreamExecutor executor(nullptr, /*dry=*/true);
  return Pipeline(call, executor, nullptr).Enqueue();
}

std::string CudaBackend::Enqueue(const Call& call) {
  if (std::string fault = FaultOf(call); !fault.empty()) return fault;
  if (const int64_t needed = WorkspaceBytes(call); needed > workspace_bytes_ || workspace_ == nullptr) {
    return "the call needs a workspace of " + std::to_string(needed) + " bytes, and has " +
           std::to_string(workspace_bytes_);
  }
  StreamExecutor executor(stream_, /*dry=*/false);
  Pipeline(call, executor, workspace_).Enqueue();
  return TextOf(executor.error());
}

Outcome CudaBackend::Finish(const Call& call) {
  gpu::Report report = {};
  cudaError_t error = cudaMemcpyAsync(&report, workspace_, sizeof(report), cudaMemcpyDeviceToHost, stream_);
  if (error == cudaSuccess) error = cudaStreamSynchronize(stream_);
  return error == cudaSuccess ? Pipeline::Read(call, report) : Outcome{TextOf(error)};
}

}  // namespace preflight::kernels
