#include "kernels/cpu/bag_terms.h"

#include <algorithm>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/workers.h"
#include "kernels/walk.h"

namespace preflight::kernels::cpu {

std::unique_ptr<double[]> WeightsOf(const Lookup& lookup, int64_t first, int64_t end) {
  if (!lookup.weights) return nullptr;
  auto weights = Scratch<double>(end - first);
  WithFloat(lookup.weights->dtype, [&]<typename T>(T /*type*/) {
    const T* given = static_cast<const T*>(lookup.weights->data);
    std::transform(given + first, given + end, weights.get(), Widen<T>);
  });
  return weights;
}

BagTerms::BagTerms(const Lookup& lookup) {
  const Bags all = BagsOf(lookup);
  const bool mean = lookup.op == Op::kBagMean;
  bags = Scratch<int64_t>(all.ids);
  scales = mean ? Scratch<double>(all.ids) : WeightsOf(lookup, 0, all.ids);
  for (int64_t bag = 0, first = 0, end = 0; bag < all.count; ++bag, first = end) {
    end = all.Start(bag + 1);
    std::fill(bags.get() + first, bags.get() + end, bag);
    if (mean && end > first) std::fill(scales.get() + first, scales.get() + end, 1 / static_cast<double>(end - first));
  }
}

}  // namespace preflight::kernels::cpu
