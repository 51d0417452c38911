#ifndef KERNELS_CUDA_ON_HOST_H_
#define KERNELS_CUDA_ON_HOST_H_

#include <memory>

#include "kernels/gather.h"

namespace preflight::kernels {

// For tests: the CUDA back end's own launches and kernel bodies, run by loops over host memory.
std::unique_ptr<Backend> MakeCudaBackendOnHost();

}  // namespace preflight::kernels

#endif  // KERNELS_CUDA_ON_HOST_H_
