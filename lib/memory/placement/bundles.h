#ifndef LIB_MEMORY_PLACEMENT_BUNDLES_H_
#define LIB_MEMORY_PLACEMENT_BUNDLES_H_

#include <cstdint>
#include <random>
#include <vector>

#include "absl/types/span.h"
#include "lib/memory/placement/model.h"

namespace preflight {

// A smaller problem, in which shapes that form a rectangle together are one: those with one lifetime are stacked, and
// one that starts where another of its size ends takes over its place. A placement of the bundles gives one of the
// shapes, but the shapes may have one where the bundles have none.
class Bundles {
 public:
  // Each shape stays out of all bundles with the odds `left_out`.
  Bundles(const Model& model, double left_out, std::mt19937_64& random);

  const Model& model() const { return model_; }
  // The offsets of the shapes, given those of the bundles.
  std::vector<int64_t> Unpack(absl::Span<const int64_t> bundle_offsets) const;

 private:
  // `member` went into `bundle`, this far above its offset.
  struct Joint {
    int member;
    int bundle;
    int64_t rise;
  };

  void Stack(std::vector<int>& loose);
  void Chain(std::vector<int>& loose);

  Model model_;
  std::vector<Joint> joints_;
  std::vector<int> kept_;  // For each bundle, the shape that it grew from.
};

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_BUNDLES_H_
