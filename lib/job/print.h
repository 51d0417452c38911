#ifndef LIB_JOB_PRINT_H_
#define LIB_JOB_PRINT_H_

#include <string>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"

namespace preflight {

// Both fail if the Job has fields that this release does not know, which only the binary format can pass on.
absl::StatusOr<std::string> PrintTextJob(Job& job);
absl::StatusOr<std::string> PrintJsonJob(Job& job);

}  // namespace preflight

#endif  // LIB_JOB_PRINT_H_
