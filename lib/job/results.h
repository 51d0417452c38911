#ifndef LIB_JOB_RESULTS_H_
#define LIB_JOB_RESULTS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "proto/job.pb.h"

namespace preflight {

// A result carries a digest of what it was computed from, so that it is never passed on once that has changed.

// What a tool's findings are about.
enum class Subject : uint8_t {
  kNothing,  // Something that is not in the Job.
  kSource,
  kProgram,
  kMemoryPlan,    // And the program, if there is one.
  kShardingPlan,  // And all that it was made from.
  kFsdp,          // The program, its configuration and the events.
};

// "SUBJECT:HASH". Empty for kNothing.
std::string DigestOf(Subject subject, Job& job);

// What a gather result of this case carries.
std::string DigestOfCase(const GatherCase& gather_case);

// Removes every result whose digest no longer matches, and leaves a note in its place, which is also returned. There
// is no note for `running_tool`, which is about to replace its result. Without a program, a plan's buffers stay as the
// problem to solve.
std::vector<Finding> DropStaleResults(std::string_view running_tool, Job& job);

// Leaves what a CSV would hold. In a plan that no tool made, an offset pins its buffer, as it does in a CSV.
// Returns whether there was anything else.
bool KeepProblemOnly(MemoryPlan& plan);

// Puts `findings` in place of those that `tool` made before, stamps them, and returns them as they are stored.
std::vector<Finding> ReplaceFindings(std::string_view tool, Subject subject, absl::Span<const Finding> findings,
                                     Job& job);

}  // namespace preflight

#endif  // LIB_JOB_RESULTS_H_
