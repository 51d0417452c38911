#ifndef LIB_SHARDING_SUMMARY_H_
#define LIB_SHARDING_SUMMARY_H_

#include <string>
#include <vector>

#include "proto/sharding.pb.h"

namespace preflight::sharding {

// With the header first: a row for each table, or for each rank.
std::vector<std::vector<std::string>> TableRows(const ShardingPlan& plan);
std::vector<std::vector<std::string>> RankRows(const ShardingPlan& plan);

// One line.
std::string Headline(const ShardingPlan& plan);
std::string SummarizeShardingPlan(const ShardingPlan& plan);

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_SUMMARY_H_
