#include <cuda_runtime_api.h>

#include <limits>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/devices.h"
#include "lib/base/status.h"
#include "lib/bench/device.h"

namespace preflight {
namespace {

// CUDA's errors are remembered, and the next Finish reports the first.
class CudaDevice : public Device {
 public:
  explicit CudaDevice(kernels::CudaDevice card) : card_(std::move(card)) {
    Note(cudaSetDevice(card_.ordinal));
    Note(cudaStreamCreate(&stream_));
    Note(cudaEventCreate(&before_));
    Note(cudaEventCreate(&after_));
    Note(cudaDeviceGetAttribute(&cache_bytes_, cudaDevAttrL2CacheSize, card_.ordinal));
    // Freed memory is kept for the next call, as a framework's allocator keeps it.
    cudaMemPool_t pool = nullptr;
    uint64_t kept = std::numeric_limits<uint64_t>::max();
    Note(cudaDeviceGetDefaultMemPool(&pool, card_.ordinal));
    Note(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
  }

  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override {
    workspace_.reset();
    cudaEventDestroy(before_);
    cudaEventDestroy(after_);
    cudaStreamDestroy(stream_);
  }

  GatherDevice Describe() const override {
    GatherDevice device;
    device.set_kind(GatherDevice::CUDA);
    device.set_name(card_.name);
    return device;
  }

  int64_t CacheBytes() const override { return cache_bytes_; }

  Memory Allocate(int64_t bytes) override {
    void* memory = nullptr;
    if (!Note(cudaMallocAsync(&memory, std::max<int64_t>(bytes, 1), stream_))) return nullptr;
    return {static_cast<char*>(memory), [stream = stream_](char* own) { cudaFreeAsync(own, stream); }};
  }

  Memory ToDevice(const Memory& on_host, int64_t bytes) override {
    Memory on_device = Allocate(bytes);
    if (on_device) Copy(on_device.get(), on_host.get(), bytes);
    return on_device;
  }

  Memory ToHost(const Memory& on_device, int64_t bytes) override {
    Memory on_host = AllocateOnHost(bytes);
    Copy(on_host.get(), on_device.get(), bytes);
    Note(cudaStreamSynchronize(stream_));
    return on_host;
  }

  void Fill(char* memory, char byte, int64_t bytes) override { Note(cudaMemsetAsync(memory, byte, bytes, stream_)); }
  void Copy(char* to, const char* from, int64_t bytes) override {
    Note(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
  }

  void Start(const kernels::Call& call) override {
    if (const int64_t needed = kernels::CudaBackend::WorkspaceBytes(call); needed > workspace_bytes_) {
      workspace_ = Allocate(needed);
      workspace_bytes_ = workspace_ ? needed : 0;
    }
    if (error_.empty()) error_ = Backend().Enqueue(call);
  }

  kernels::Outcome Finish(const kernels::Call& call) override {
    return error_.empty() ? Backend().Finish(call) : kernels::Outcome{std::exchange(error_, "")};
  }

  double Seconds(absl::FunctionRef<void()> start) override {
    float milliseconds = 0;
    Note(cudaEventRecord(before_, stream_));
    start();
    Note(cudaEventRecord(after_, stream_));
    Note(cudaEventSynchronize(after_));
    Note(cudaEventElapsedTime(&milliseconds, before_, after_));
    return milliseconds / 1e3;
  }

 private:
  kernels::CudaBackend Backend() const { return {stream_, workspace_.get(), workspace_bytes_}; }

  bool Note(cudaError_t error) {
    if (error != cudaSuccess && error_.empty()) error_ = absl::StrCat("CUDA: ", cudaGetErrorString(error));
    return error == cudaSuccess;
  }

  kernels::CudaDevice card_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t before_ = nullptr;
  cudaEvent_t after_ = nullptr;
  int cache_bytes_ = 0;
  Memory workspace_;
  int64_t workspace_bytes_ = 0;
  std::string error_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeCudaDevice() {
  const kernels::CudaDevices cards = kernels::FindCudaDevices();
  if (cards.usable.empty()) return Error("--device=cuda: there is no usable GPU: ", cards.why_none);
  return std::make_unique<CudaDevice>(cards.usable.front());
}

}  // namespace preflight
