#ifndef KERNELS_CPU_BAG_TERMS_H_
#define KERNELS_CPU_BAG_TERMS_H_

#include <cstdint>
#include <memory>

#include "kernels/gather.h"

namespace preflight::kernels::cpu {

// The weights of the ids [first, end), or null if the lookup has none.
std::unique_ptr<double[]> WeightsOf(const Lookup& lookup, int64_t first, int64_t end);

// What each id of a lookup of bags adds to its row's gradient: a factor times a row of grad_output.
struct BagTerms {
  explicit BagTerms(const Lookup& lookup);

  std::unique_ptr<int64_t[]> bags;
  std::unique_ptr<double[]> scales;  // Null if all are 1.
};

}  // namespace preflight::kernels::cpu

#endif  // KERNELS_CPU_BAG_TERMS_H_
