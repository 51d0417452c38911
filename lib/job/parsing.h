#ifndef LIB_JOB_PARSING_H_
#define LIB_JOB_PARSING_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace preflight {

// What the readers of text and of JSON have in common.

// "line 3, column 7", counting characters.
std::string Place(std::string_view text, size_t offset);

// Each with the nearest right name. `type_name` is a message's full name; `field` may be empty if it is not known.
std::string NoSuchField(std::string_view type_name, std::string_view field);
std::string NoSuchValue(std::string_view field, std::string_view value);

// Has `parse` read the Job that begins at `start` in `text`, and merges it into `job`.
absl::Status MergePart(std::string_view text, size_t start, Job& job, absl::FunctionRef<absl::Status(Job&)> parse);

}  // namespace preflight

#endif  // LIB_JOB_PARSING_H_
