#ifndef LIB_FORMATS_PIR_ENCODING_H_
#define LIB_FORMATS_PIR_ENCODING_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/formats/common/json.h"
#include "proto/program.pb.h"

namespace preflight::pir_format {

// How PIR's JSON spells ops, types and attributes.

inline constexpr std::string_view kParameterOp = "p";
inline constexpr std::string_view kYieldOp = "2.yield";
inline constexpr std::string_view kFetchOp = "1.fetch";

// The positions in a parameter's "A", and in its "OA".
enum ParameterAttribute : uint8_t { kIsDistributed, kIsParameter, kNeedClip, kParameterName };
enum ParameterFlag : uint8_t { kPersistable, kStopGradient, kTrainable };

// The op brings in a value by name: a parameter, an input, or state.
bool DefinesValue(const Json& op);

// Between "1.relu" or "0.combine", and an op's domain and type. Paddle's own ops have no domain.
void ImportOpName(std::string_view name, Op& op);
std::string ExportOpName(const Op& op);

// The op's results, which for a parameter are not a list.
absl::Span<const Json> ResultsOf(const Json& op);

// Sets containers, dtype, shape and size_bytes.
void ImportType(const Json& type, Value& value);
bool IsOmitted(const Json& type);

// The content of the attribute of that name in an op's "A" or "OA". Null if there is none.
const Json& FindAttr(const Json& list, std::string_view name);
// Replaces the content, or adds the attribute.
void SetAttr(Json& list, std::string_view name, std::string_view kind, Json content);

// A flag that an op has for each of its results, such as "stop_gradient".
std::optional<bool> ResultFlag(const Json& op, std::string_view name, size_t result);
void SetResultFlag(Json& op, std::string_view name, size_t result, bool flag);

// `entry` is one element of "A".
Attribute ImportAttr(const Json& entry);
absl::Status UpdateAttr(const Attribute& attribute, Json& entry);

// An op that brings in an input of this type. Fails unless that is a tensor.
absl::StatusOr<Json> MakeDataOp(int64_t id, const Json& type);

}  // namespace preflight::pir_format

#endif  // LIB_FORMATS_PIR_ENCODING_H_
