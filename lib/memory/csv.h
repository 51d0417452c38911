#ifndef LIB_MEMORY_CSV_H_
#define LIB_MEMORY_CSV_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lib/job/findings.h"
#include "proto/memory_plan.pb.h"

namespace preflight {

// Buffers as a table: id, lower, upper and size, and MiniMalloc's optional columns. docs/buf-liveness.md has the
// format.

bool HasBufferHeader(std::string_view text);

// Adds the buffers and the header to `plan`. A failure names the line and the column.
absl::Status ReadBufferCsv(std::string_view text, MemoryPlan& plan, Findings& findings);

// The columns that the buffers came with, and their offsets.
std::string WriteBufferCsv(const MemoryPlan& plan);

}  // namespace preflight

#endif  // LIB_MEMORY_CSV_H_
