#ifndef LIB_FORMATS_TORCH_IMPORT_H_
#define LIB_FORMATS_TORCH_IMPORT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/formats/torch/archive.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::torch_format {

// By `source_index`: what each value is called in its graph. A Job has the name that users know, where there is one.
using GraphNames = std::vector<std::string>;

// Without the source, and without the checksums of the weights unless `read_weights`.
absl::StatusOr<GraphNames> ToProgram(const Archive& archive, bool read_weights, Program& program);

absl::Status ImportPt2(const InputFile& file, Program& program, Findings& findings);

// The member of a spec that has the name of a parameter, a buffer, a constant or a user's input. Empty if it has none.
std::string_view TargetKeyOf(const Json& spec);

inline bool IsMutation(std::string_view kind) { return kind.ends_with("_mutation"); }
inline bool IsGradient(std::string_view kind) { return kind.starts_with("gradient_to_"); }

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_IMPORT_H_
