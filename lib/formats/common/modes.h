#ifndef LIB_FORMATS_COMMON_MODES_H_
#define LIB_FORMATS_COMMON_MODES_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "lib/formats/common/op_table.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight {

// Replaces each op by what `to_inference` makes of it. That returns an op with the operands and results that it has
// taken away. If there are any, that op is put in as a training op, so that they go when the forward pass is taken.
void SwitchEachOp(Program& program, absl::FunctionRef<Op(Op&)> to_inference);

// The same, as the table says.
void SwitchToInference(const OpTable& table, Program& program);

// Warns of each op that `why` gives a reason for, and of each that changes a parameter that is trained.
void WarnOfTrainingLeft(const Program& program, absl::FunctionRef<std::string(const Op&)> why, Findings& findings);

inline constexpr std::string_view kDrawsMask = "draws random numbers, as dropout does once it is decomposed";

// A `why` for the ops of a table.
std::string WhyStillTraining(const OpTable& table, const Op& op);

}  // namespace preflight

#endif  // LIB_FORMATS_COMMON_MODES_H_
