#include <cuda_runtime.h>

#include "kernels/cuda/devices.h"

namespace preflight::kernels {
namespace {

// Never launched: loading it shows whether the build has code for a card.
__global__ void Probe() {}

cudaError_t Describe(int ordinal, CudaDevice& device) {
  cudaDeviceProp properties;
  cudaFuncAttributes attributes;
  cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
  if (error == cudaSuccess) error = cudaSetDevice(ordinal);
  if (error == cudaSuccess) error = cudaFuncGetAttributes(&attributes, Probe);
  if (error == cudaSuccess) device = {ordinal, properties.name, static_cast<int64_t>(properties.totalGlobalMem)};
  return error;
}

}  // namespace

CudaDevices FindCudaDevices() {
  int count = 0;
  int current = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) error = cudaGetDevice(&current);
  if (error != cudaSuccess) return {.why_none = cudaGetErrorString(error)};

  CudaDevices devices;
  error = cudaErrorNoDevice;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CudaDevice device;
    error = Describe(ordinal, device);
    if (error == cudaSuccess) devices.usable.push_back(device);
  }
  cudaSetDevice(current);
  if (devices.usable.empty()) devices.why_none = cudaGetErrorString(error);
  return devices;
}

}  // namespace preflight::kernels
