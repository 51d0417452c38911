#ifndef LIB_JOB_JSON_FORMAT_H_
#define LIB_JOB_JSON_FORMAT_H_

#include <string_view>

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace preflight {

// As ParseTextJob, for protobuf's JSON mapping.
absl::Status ParseJsonJob(std::string_view json, Job& job);

}  // namespace preflight

#endif  // LIB_JOB_JSON_FORMAT_H_
