#ifndef LIB_SHARDING_CSV_H_
#define LIB_SHARDING_CSV_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "proto/job.pb.h"

namespace preflight::sharding {

bool HasTableHeader(std::string_view text);
// Adds the tables, and a constraint for each that has one.
absl::Status ReadTableCsv(std::string_view text, Job& job, Findings& findings);
std::string WriteShardCsv(const ShardingPlan& plan);

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_CSV_H_
