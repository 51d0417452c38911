#ifndef LIB_TESTING_TESTING_H_
#define LIB_TESTING_TESTING_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/job/findings.h"
#include "lib/program/index.h"
#include "proto/job.pb.h"

#define ASSERT_OK(status) ASSERT_EQ(::preflight::MessageOf(status), "")

namespace preflight {

// Empty for success.
inline std::string MessageOf(const absl::Status& status) { return status.ok() ? "" : std::string(status.message()); }
template <typename T>
std::string MessageOf(const absl::StatusOr<T>& result) {
  return MessageOf(result.status());
}

MATCHER_P(FailsWith, part, "fails with a message that has " + ::testing::PrintToString(part)) {
  *result_listener << "the message is \"" << MessageOf(arg) << "\"";
  return MessageOf(arg).find(part) != std::string::npos;
}

// These throw if their input is not valid, which fails the test.
Job ParseJob(std::string text);
// In place of `ops { ... }`, a line can say `y, z = Type(a, b)` and end with more of the op's fields in braces.
// An operand `shape(a)` is read for its shape alone, and a result `y@a` is an alias of `a`.
Program ParseProgram(std::string_view text);
ProgramIndex IndexOf(const Program& program);

// The outermost ops, as `y = Type(a, b)`.
std::vector<std::string> OpsOf(const Program& program);
// Each as "code: message".
std::vector<std::string> LinesOf(const Findings& findings);

// A new, empty folder, with a slash at its end.
std::string MakeFolder();
std::string ReadFile(const std::string& path);

}  // namespace preflight

#endif  // LIB_TESTING_TESTING_H_
