#ifndef LIB_SHARDING_SEARCH_EXACT_H_
#define LIB_SHARDING_SEARCH_EXACT_H_

#include <optional>

#include "lib/sharding/search/budget.h"
#include "lib/sharding/search/problem.h"

namespace preflight::sharding {

struct Decision {
  std::optional<Plan> plan;
  bool proved_none = false;
};

// Looks at every plan in which no rank takes longer than `ms`, which is finite, or uses more of its HBM than
// `fullness`. `work` counts on from call to call.
Decision Decide(const Problem& problem, double ms, double fullness, const Budget& budget, int64_t& work);

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_SEARCH_EXACT_H_
