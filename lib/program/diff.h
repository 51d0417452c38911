#ifndef LIB_PROGRAM_DIFF_H_
#define LIB_PROGRAM_DIFF_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight {

struct DiffOptions {
  bool ignore_names = false;  // Of values, ops and blocks.
  std::string a_label = "A";  // What the messages call each program.
  std::string b_label = "B";
  int64_t most_listed = 50;  // The rest are counted.
};

// Makes an ERROR finding of each thing that differs between two valid programs, but for where they came from and the
// order of values and attributes. It rearranges both programs to compare them.
absl::Status DiffPrograms(Program& a, Program& b, const DiffOptions& options, Findings& findings);

}  // namespace preflight

#endif  // LIB_PROGRAM_DIFF_H_
