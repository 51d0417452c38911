#ifndef KERNELS_CUDA_BACKEND_H_
#define KERNELS_CUDA_BACKEND_H_

#include <cstdint>
#include <string>

#include "kernels/gather.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming): a cudaStream_t points to one.

namespace preflight::kernels {

// Runs on the caller's stream, in the caller's workspace, and allocates nothing on the device.
class CudaBackend : public Backend {
 public:
  // The workspace is device memory, aligned as cudaMalloc aligns it.
  CudaBackend(CUstream_st* stream, void* workspace, int64_t workspace_bytes)
      : stream_(stream), workspace_(workspace), workspace_bytes_(workspace_bytes) {}

  // What the call needs, or 0 if it is not well-formed. The addresses in it make no difference.
  static int64_t WorkspaceBytes(const Call& call);

  // Launches the call without waiting, so it can be captured in a graph. Returns an error, or nothing.
  std::string Enqueue(const Call& call);
  // Waits for the stream, and says how the call that was enqueued last has ended.
  Outcome Finish(const Call& call);

  Outcome Run(const Call& call) override {
    const std::string error = Enqueue(call);
    return error.empty() ? Finish(call) : Outcome{error};
  }

 private:
  CUstream_st* stream_;
  void* workspace_;
  int64_t workspace_bytes_;
};

}  // namespace preflight::kernels

#endif  // KERNELS_CUDA_BACKEND_H_
