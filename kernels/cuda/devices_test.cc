#include "kernels/cuda/devices.h"

#include <cstdlib>

#include "gtest/gtest.h"

namespace preflight::kernels {
namespace {

TEST(CudaDevicesTest, SaysWhyWhenNoDeviceIsVisible) {
  setenv("CUDA_VISIBLE_DEVICES", "", /*replace=*/1);
  const CudaDevices devices = FindCudaDevices();
  EXPECT_TRUE(devices.usable.empty());
  EXPECT_NE(devices.why_none, "");
}

}  // namespace
}  // namespace preflight::kernels
