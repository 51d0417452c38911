#ifndef LIB_JOB_BINARY_FORMAT_H_
#define LIB_JOB_BINARY_FORMAT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "proto/job.pb.h"

namespace preflight {

// What a binary Job starts with. It is the encoding of a reserved field, so any protobuf library reads past it.
inline constexpr std::string_view kBinaryMarker = "\xFA\x7F\x0Dpreflight.Job";

// Merges into `job`. The marker may be absent. Several Jobs joined with cat are read as if each were a file.
absl::Status ParseBinaryJob(const InputFile& file, Job& job);

absl::StatusOr<std::string> PrintBinaryJob(const Job& job);

}  // namespace preflight

#endif  // LIB_JOB_BINARY_FORMAT_H_
