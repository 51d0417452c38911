#ifndef KERNELS_CPU_BACKEND_H_
#define KERNELS_CPU_BACKEND_H_

#include <cstdint>
#include <memory>

#include "kernels/gather.h"

namespace preflight::kernels {

// Uses the widest vectors that the processor has. Its threads start with the first call that is large enough for them.
std::unique_ptr<Backend> MakeCpuBackend(int threads);

// A call that moves at least `least_streamed_bytes` writes past the cache. MakeCpuBackend chooses for the processor.
std::unique_ptr<Backend> MakeStreamingCpuBackend(int threads, int64_t least_streamed_bytes);

}  // namespace preflight::kernels

#endif  // KERNELS_CPU_BACKEND_H_
