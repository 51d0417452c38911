#ifndef LIB_JOB_VALIDATE_H_
#define LIB_JOB_VALIDATE_H_

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace preflight {

// Checks every section but the program, which ValidateProgram checks. A failure names the element.
absl::Status ValidateSections(const Job& job);

// What is wrong with one buffer, without its name.
absl::Status ValidateBuffer(const Buffer& buffer);

}  // namespace preflight

#endif  // LIB_JOB_VALIDATE_H_
