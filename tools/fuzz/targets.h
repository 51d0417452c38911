#ifndef TOOLS_FUZZ_TARGETS_H_
#define TOOLS_FUZZ_TARGETS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace preflight::fuzz {

inline constexpr std::string_view kTargetNames = "dump, job, model, sheet or tensor";

// Gives the bytes to each parser of that target, and what they read to the code that follows them. Any status is a
// fair answer: a target fails by crashing. Null for an unknown name.
using Target = absl::Status (*)(const std::string& bytes);
Target FindTarget(std::string_view name);

}  // namespace preflight::fuzz

#endif  // TOOLS_FUZZ_TARGETS_H_
