#ifndef KERNELS_CPU_FLOATS_H_
#define KERNELS_CPU_FLOATS_H_

#include <type_traits>

#include "hwy/base.h"
#include "kernels/gather.h"

namespace preflight::kernels::cpu {

// The type in which elements of T are added.
template <typename T>
using SumType = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename T>
SumType<T> Widen(T value) {
  return hwy::ConvertScalarTo<SumType<T>>(value);
}

// Calls `visit` with a value of the floating type.
template <typename Visit>
auto WithFloat(DType dtype, const Visit& visit) {
  if (dtype == DType::kFloat16) return visit(hwy::float16_t());
  if (dtype == DType::kBFloat16) return visit(hwy::bfloat16_t());
  return dtype == DType::kFloat32 ? visit(0.0F) : visit(0.0);
}

}  // namespace preflight::kernels::cpu

#endif  // KERNELS_CPU_FLOATS_H_
