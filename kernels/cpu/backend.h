#ifndef KERNELS_CPU_BACKEND_H_
#define KERNELS_CPU_BACKEND_H_

#include <memory>

#include "kernels/gather.h"

namespace preflight::kernels {

// Uses the widest vectors that the processor has. Its threads start with the first call that is large enough for them.
std::unique_ptr<Backend> MakeCpuBackend(int threads);

}  // namespace preflight::kernels

#endif  // KERNELS_CPU_BACKEND_H_
