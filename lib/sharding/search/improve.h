#ifndef LIB_SHARDING_SEARCH_IMPROVE_H_
#define LIB_SHARDING_SEARCH_IMPROVE_H_

#include "lib/sharding/search/bound.h"
#include "lib/sharding/search/budget.h"

namespace preflight::sharding {

// Gives each table of `plan` that has no choice one, greedily. The result may not fit.
Plan Complete(const Problem& problem, const Bound& bound, const Plan& plan);

struct Aim {
  enum class Kind : uint8_t {
    kFit,       // Stops once the plan fits. The others take a plan that fits, and return one.
    kTime,      // Stops at `ms`.
    kFullness,  // Keeps within `ms`.
    kMoves,     // Keeps within `ms`.
  };

  Kind kind;
  double ms = 0;
  double move_weight = 0;
};

// Ruin and recreate: takes a few tables off the worst ranks and some others, puts them back greedily, and anneals.
Plan Improve(const Problem& problem, const Bound& bound, const Plan& plan, const Aim& aim, const Budget& budget,
             uint64_t seed = 0);

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_SEARCH_IMPROVE_H_
