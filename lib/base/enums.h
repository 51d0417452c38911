#ifndef LIB_BASE_ENUMS_H_
#define LIB_BASE_ENUMS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/generated_enum_reflection.h"

namespace preflight {

// The schema's enums as flags and CSVs spell them: TABLE_WISE is table_wise.

// Letter case, "_", "-" and spaces make no difference. A failure lists the values.
absl::StatusOr<int> ParseEnumNumber(std::string_view text, const google::protobuf::EnumDescriptor& type);
std::string EnumNumberText(int number, const google::protobuf::EnumDescriptor& type);

template <typename Enum>
absl::StatusOr<Enum> ParseEnum(std::string_view text) {
  const absl::StatusOr<int> number = ParseEnumNumber(text, *google::protobuf::GetEnumDescriptor<Enum>());
  if (!number.ok()) return number.status();
  return static_cast<Enum>(*number);
}

template <typename Enum>
std::string EnumText(Enum value) {
  return EnumNumberText(value, *google::protobuf::GetEnumDescriptor<Enum>());
}

}  // namespace preflight

#endif  // LIB_BASE_ENUMS_H_
