#ifndef LIB_SHARDING_SCORE_H_
#define LIB_SHARDING_SCORE_H_

#include "lib/sharding/setup.h"

namespace preflight::sharding {

// Prices valid shards from their rectangles alone, and sums them up by rank and by phase.
void ScorePlan(const Setup& setup, ShardingPlan& plan);

// The weights and state that ranks have in `plan`, which is scored, and lacked in `old`. A new table is not moved.
int64_t MovedBytes(const ShardingPlan& old, const ShardingPlan& plan);

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_SCORE_H_
