#include "lib/base/proto_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace preflight {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr int kSingular = -1;

template <typename Float>
void AppendFloat(Float number, std::string& out) {
  if (std::isnan(number)) {
    out += "nan";
    return;
  }
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), number).ptr;
  // The parser reads a float by way of a double, and for a few floats the second rounding goes the other way.
  double reread = 0;
  std::from_chars(digits.data(), end, reread);
  if (static_cast<Float>(reread) != number) {
    end = std::to_chars(digits.begin(), digits.end(), static_cast<double>(number)).ptr;
  }
  out.append(digits.data(), end);
}

void AppendString(const std::string& text, bool is_bytes, std::string& out) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  out += '"';
  if (std::ranges::all_of(text, is_plain)) {
    out += text;
  } else {
    out += is_bytes ? absl::CEscape(text) : absl::Utf8SafeCEscape(text);
  }
  out += '"';
}

const Message& Child(const Message& message, const FieldDescriptor* field, int i) {
  const Reflection& reflection = *message.GetReflection();
  return i == kSingular ? reflection.GetMessage(message, field) : reflection.GetRepeatedMessage(message, field, i);
}

void AppendScalar(const Message& m, const FieldDescriptor* f, int i, std::string& out) {
  const Reflection& r = *m.GetReflection();
  const bool one = i == kSingular;
  switch (f->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return absl::StrAppend(&out, one ? r.GetInt32(m, f) : r.GetRepeatedInt32(m, f, i));
    case FieldDescriptor::CPPTYPE_INT64:
      return absl::StrAppend(&out, one ? r.GetInt64(m, f) : r.GetRepeatedInt64(m, f, i));
    case FieldDescriptor::CPPTYPE_UINT32:
      return absl::StrAppend(&out, one ? r.GetUInt32(m, f) : r.GetRepeatedUInt32(m, f, i));
    case FieldDescriptor::CPPTYPE_UINT64:
      return absl::StrAppend(&out, one ? r.GetUInt64(m, f) : r.GetRepeatedUInt64(m, f, i));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return AppendFloat(one ? r.GetFloat(m, f) : r.GetRepeatedFloat(m, f, i), out);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return AppendFloat(one ? r.GetDouble(m, f) : r.GetRepeatedDouble(m, f, i), out);
    case FieldDescriptor::CPPTYPE_BOOL:
      return absl::StrAppend(&out, (one ? r.GetBool(m, f) : r.GetRepeatedBool(m, f, i)) ? "true" : "false");
    case FieldDescriptor::CPPTYPE_ENUM: {
      const int number = one ? r.GetEnumValue(m, f) : r.GetRepeatedEnumValue(m, f, i);
      const auto* known = f->enum_type()->FindValueByNumber(number);
      return known != nullptr ? absl::StrAppend(&out, known->name()) : absl::StrAppend(&out, number);
    }
    case FieldDescriptor::CPPTYPE_STRING: {
      std::string scratch;
      return AppendString(one ? r.GetStringReference(m, f, &scratch) : r.GetRepeatedStringReference(m, f, i, &scratch),
                          f->type() == FieldDescriptor::TYPE_BYTES, out);
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return;
  }
}

std::vector<const FieldDescriptor*> SetFields(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

// Whether the field is a list of messages, or a message that can hold such lists.
bool HoldsRecords(const FieldDescriptor* field) {
  const google::protobuf::Descriptor* type = field->message_type();
  if (type == nullptr || field->is_repeated()) return type != nullptr;
  for (int i = 0; i < type->field_count(); ++i) {
    if (type->field(i)->is_repeated() && type->field(i)->message_type() != nullptr) return true;
  }
  return false;
}

// An indent of kOneLine keeps all that follows on the current line.
constexpr int kOneLine = -1;

void AppendFields(const Message& message, const std::vector<const FieldDescriptor*>& fields, int indent,
                  std::string& out);

void AppendMessage(const Message& message, int indent, std::string& out) {
  const std::vector<const FieldDescriptor*> fields = SetFields(message);
  const bool one_line = indent == kOneLine || (indent > 0 && std::ranges::none_of(fields, HoldsRecords));
  out += one_line ? "{" : "{\n";
  AppendFields(message, fields, one_line ? kOneLine : indent + 2, out);
  out.append(one_line ? 1 : indent, ' ');
  out += '}';
}

void AppendElement(const Message& message, const FieldDescriptor* field, int i, int indent, std::string& out) {
  if (field->message_type() != nullptr) {
    AppendMessage(Child(message, field, i), indent, out);
  } else {
    AppendScalar(message, field, i, out);
  }
}

void AppendList(const Message& message, const FieldDescriptor* field, std::string& out) {
  out += '[';
  for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
    if (i > 0) out += ", ";
    AppendElement(message, field, i, kOneLine, out);
  }
  out += ']';
}

void AppendFields(const Message& message, const std::vector<const FieldDescriptor*>& fields, int indent,
                  std::string& out) {
  for (const FieldDescriptor* field : fields) {
    const bool is_message = field->message_type() != nullptr;
    const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 1;
    // Strings that have lines to themselves diff better one to a line.
    const bool as_list = field->is_repeated() && !is_message &&
                         (indent == kOneLine || field->cpp_type() != FieldDescriptor::CPPTYPE_STRING);
    for (int i = 0; i < (as_list ? 1 : count); ++i) {
      out.append(indent == kOneLine ? 1 : indent, ' ');
      out += field->name();
      out += is_message ? " " : ": ";
      if (as_list) {
        AppendList(message, field, out);
      } else {
        AppendElement(message, field, field->is_repeated() ? i : kSingular, indent, out);
      }
      if (indent != kOneLine) out += '\n';
    }
  }
}

}  // namespace

std::string PrintText(const Message& message) {
  std::string text;
  AppendFields(message, SetFields(message), 0, text);
  return text;
}

std::string PrintField(const Message& message, const FieldDescriptor& field) {
  std::string text;
  if (field.is_repeated()) {
    if (message.GetReflection()->FieldSize(message, &field) > 0) AppendList(message, &field, text);
  } else if (message.GetReflection()->HasField(message, &field)) {
    AppendElement(message, &field, kSingular, kOneLine, text);
  }
  return text;
}

}  // namespace preflight
