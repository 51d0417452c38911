#ifndef LIB_FORMATS_PADDLE_DESC_VALUES_H_
#define LIB_FORMATS_PADDLE_DESC_VALUES_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "lib/formats/paddle/program_desc.pb.h"
#include "proto/program.pb.h"

namespace preflight::paddle_format {

// Between a variable of a ProgramDesc and a Value.

enum VarKind : uint8_t {
  kDense = 7,
  kSelectedRows = 8,
  kFeedHolder = 9,
  kFetchHolder = 10,
  kStepScopes = 11,
  kRankTable = 12,
  kTensorArray = 13,
  kReader = 15,
  kRaw = 17,
};

// What stands in a list of variables for one that is left out.
inline constexpr std::string_view kOmitted = "@EMPTY@";

// Unspecified for a type that the schema lacks.
DType ToDType(int32_t element);

// One of the two variables through which `feed` and `fetch` reach the caller.
inline bool IsHolder(const VarDesc& var) {
  return var.type().kind() == kFeedHolder || var.type().kind() == kFetchHolder;
}

void ImportVar(const VarDesc& var, Value& value);

// Writes into `var` where `value` differs from `before`, which is what `var` was imported as.
absl::Status UpdateVar(const Value& value, const Value& before, VarDesc& var);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_DESC_VALUES_H_
