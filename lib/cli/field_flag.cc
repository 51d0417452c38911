#include <cmath>
#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "lib/base/encoding.h"
#include "lib/base/enums.h"
#include "lib/base/status.h"
#include "lib/base/units.h"
#include "lib/base/wording.h"
#include "lib/cli/flags.h"

namespace preflight {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

bool IsSize(const FieldDescriptor& field) { return absl::StrContains(field.name(), "bytes"); }

absl::Status SetEnums(std::string_view text, const FieldDescriptor& field, Message& section) {
  if (!field.is_repeated()) {
    ASSIGN_OR_RETURN(const int number, ParseEnumNumber(text, *field.enum_type()));
    section.GetReflection()->SetEnumValue(&section, &field, number);
    return absl::OkStatus();
  }
  for (const std::string_view name : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(const int number, ParseEnumNumber(name, *field.enum_type()));
    section.GetReflection()->AddEnumValue(&section, &field, number);
  }
  return absl::OkStatus();
}

absl::Status SetField(std::string_view text, const FieldDescriptor& field, Message& section) {
  const google::protobuf::Reflection& reflection = *section.GetReflection();
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_ENUM) return SetEnums(text, field, section);
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    if (!IsUtf8(text)) return Error("it is not UTF-8");
    reflection.AddString(&section, &field, std::string(text));
  } else if (bool truth = false; field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    if (!absl::SimpleAtob(text, &truth)) return Error(Quoted(text), " is not true or false");
    reflection.SetBool(&section, &field, truth);
  } else if (double number = 0; field.cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
    if (!absl::SimpleAtod(text, &number) || !std::isfinite(number)) return Error(Quoted(text), " is not a number");
    reflection.SetDouble(&section, &field, number);
  } else if (IsSize(field)) {
    ASSIGN_OR_RETURN(const int64_t bytes, ParseBytes(text));
    reflection.SetInt64(&section, &field, bytes);
  } else {
    const bool wide = field.cpp_type() == FieldDescriptor::CPPTYPE_INT64;
    int64_t count = 0;
    if (!absl::SimpleAtoi(text, &count) || count < 0) return Error(Quoted(text), " is not a whole number from 0 up");
    if (!wide && count > std::numeric_limits<int32_t>::max()) return Error(count, " is too large");
    wide ? reflection.SetInt64(&section, &field, count)
         : reflection.SetInt32(&section, &field, static_cast<int32_t>(count));
  }
  return absl::OkStatus();
}

std::string Placeholder(const FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return "";
    case FieldDescriptor::CPPTYPE_ENUM:
      return field.is_repeated() ? "A,B" : "NAME";
    case FieldDescriptor::CPPTYPE_STRING:
      return "RE2";
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return "X";
    default:
      return IsSize(field) ? "SIZE" : "N";
  }
}

}  // namespace

Flag FieldFlag(std::string name, std::string help, Message& section, std::string_view field) {
  const FieldDescriptor& found = *section.GetDescriptor()->FindFieldByName(field.empty() ? name : field);
  return {std::move(name), Placeholder(found), std::move(help),
          [&found, &section](std::string_view text) { return SetField(text, found, section); }};
}

}  // namespace preflight
