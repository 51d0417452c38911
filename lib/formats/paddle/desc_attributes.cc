#include "lib/formats/paddle/desc_attributes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/base/checksum.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/formats/paddle/desc_values.h"

namespace preflight::paddle_format {
namespace {

enum ScalarKind : uint8_t { kBoolScalar = 1, kLongScalar = 2, kDoubleScalar = 3 };

bool NamesNothing(std::string_view name) { return name.empty() || name == kOmitted; }
bool FitsInt(int64_t number) { return std::in_range<int32_t>(number); }

template <typename From, typename To>
void Copy(const From& from, To* to) {
  to->Assign(from.begin(), from.end());
}

bool ImportScalar(const AttrDesc::Scalar& scalar, Attribute& attribute) {
  if (scalar.kind() == kBoolScalar) attribute.set_bool_value(scalar.bool_value());
  if (scalar.kind() == kLongScalar) attribute.set_int_value(scalar.long_value());
  if (scalar.kind() == kDoubleScalar) attribute.set_double_value(scalar.double_value());
  return attribute.scalar_case() != Attribute::SCALAR_NOT_SET;
}

bool ImportStrings(const AttrDesc& attr, bool holds_names, Attribute& attribute) {
  if (!std::ranges::all_of(attr.strings(), IsUtf8)) return false;
  for (const std::string& text : attr.strings()) {
    if (!holds_names) attribute.add_strings(text);
    if (holds_names && !NamesNothing(text)) attribute.add_mentioned_values(text);
  }
  return true;
}

// False for content that has no field in a Job.
bool ImportContent(const AttrDesc& attr, bool holds_names, Attribute& attribute) {
  switch (attr.kind()) {
    case kInt:
      attribute.set_int_value(attr.int_value());
      return true;
    case kLong:
      attribute.set_int_value(attr.long_value());
      return true;
    case kFloat:
      attribute.set_float_value(attr.float_value());
      return true;
    case kDouble:
      attribute.set_double_value(attr.double_value());
      return true;
    case kBool:
      attribute.set_bool_value(attr.bool_value());
      return true;
    case kString:
      SetText(attr.string_value(), attribute);
      return true;
    case kVar:
      attribute.set_value_name(attr.var());
      return true;
    case kInts:
      Copy(attr.ints(), attribute.mutable_ints());
      return true;
    case kLongs:
      Copy(attr.longs(), attribute.mutable_ints());
      return true;
    case kFloats:
      Copy(attr.floats(), attribute.mutable_floats());
      return true;
    case kDoubles:
      Copy(attr.doubles(), attribute.mutable_doubles());
      return true;
    case kBools:
      Copy(attr.bools(), attribute.mutable_bools());
      return true;
    case kVars:
      Copy(attr.vars(), attribute.mutable_value_names());
      return true;
    case kStrings:
      return ImportStrings(attr, holds_names, attribute);
    case kScalar:
      return ImportScalar(attr.scalar(), attribute);
    default:
      return false;
  }
}

bool ExportScalar(const Attribute& attribute, AttrDesc::Scalar& scalar) {
  if (attribute.has_bool_value()) {
    scalar.set_kind(kBoolScalar);
    scalar.set_bool_value(attribute.bool_value());
  } else if (attribute.has_int_value()) {
    scalar.set_kind(kLongScalar);
    scalar.set_long_value(attribute.int_value());
  } else if (attribute.has_double_value()) {
    scalar.set_kind(kDoubleScalar);
    scalar.set_double_value(attribute.double_value());
  }
  return scalar.has_kind();
}

// The places that name nothing stay where they were.
void ExportMentions(const Attribute& attribute, const AttrDesc& before, AttrDesc& attr) {
  auto next = attribute.mentioned_values().begin();
  for (const std::string& old : before.strings()) {
    if (NamesNothing(old)) {
      attr.add_strings(old);
    } else if (next != attribute.mentioned_values().end()) {
      attr.add_strings(*next++);
    }
  }
  attr.mutable_strings()->Add(next, attribute.mentioned_values().end());
}

// Returns the kind.
int ExportList(const Attribute& attribute, const AttrDesc& before, AttrDesc& attr) {
  if (!attribute.ints().empty()) {
    const bool wide = before.kind() == kLongs || !std::ranges::all_of(attribute.ints(), FitsInt);
    if (wide) Copy(attribute.ints(), attr.mutable_longs());
    if (!wide) Copy(attribute.ints(), attr.mutable_ints());
    return wide ? kLongs : kInts;
  }
  Copy(attribute.floats(), attr.mutable_floats());
  Copy(attribute.doubles(), attr.mutable_doubles());
  Copy(attribute.bools(), attr.mutable_bools());
  Copy(attribute.strings(), attr.mutable_strings());
  Copy(attribute.value_names(), attr.mutable_vars());
  if (!attribute.mentioned_values().empty()) ExportMentions(attribute, before, attr);
  if (!attr.floats().empty()) return kFloats;
  if (!attr.doubles().empty()) return kDoubles;
  if (!attr.bools().empty()) return kBools;
  if (!attr.strings().empty()) return kStrings;
  if (!attr.vars().empty()) return kVars;
  return before.has_kind() ? before.kind() : kInts;
}

absl::StatusOr<int> ExportContent(const Attribute& attribute, const AttrDesc& before, AttrDesc& attr) {
  if (AttrDesc::Scalar scalar; before.kind() == kScalar && ExportScalar(attribute, scalar)) {
    *attr.mutable_scalar() = std::move(scalar);
    return kScalar;
  }
  switch (attribute.scalar_case()) {
    case Attribute::kIntValue:
      if (before.kind() != kLong && FitsInt(attribute.int_value())) {
        attr.set_int_value(static_cast<int32_t>(attribute.int_value()));
        return kInt;
      }
      attr.set_long_value(attribute.int_value());
      return kLong;
    case Attribute::kFloatValue:
      attr.set_float_value(attribute.float_value());
      return kFloat;
    case Attribute::kDoubleValue:
      attr.set_double_value(attribute.double_value());
      return kDouble;
    case Attribute::kBoolValue:
      attr.set_bool_value(attribute.bool_value());
      return kBool;
    case Attribute::kStringValue:
      attr.set_string_value(attribute.string_value());
      return kString;
    case Attribute::kBytesValue:
      attr.set_string_value(attribute.bytes_value());
      return kString;
    case Attribute::kValueName:
      attr.set_var(attribute.value_name());
      return kVar;
    case Attribute::SCALAR_NOT_SET:
      return ExportList(attribute, before, attr);
    default:
      return Error("a ProgramDesc has no attribute of that kind");
  }
}

}  // namespace

bool StaysInSource(const AttrDesc& attr) {
  return attr.kind() == kBlock || attr.kind() == kBlocks || attr.name() == "op_callstack" ||
         attr.name() == kScopeAttribute;
}

const AttrDesc* FindAttr(const OpDesc& op, std::string_view name) {
  const auto found = std::ranges::find(op.attrs(), name, &AttrDesc::name);
  return found == op.attrs().end() ? nullptr : &*found;
}

std::vector<int32_t> BlocksOf(const AttrDesc& attr) {
  if (attr.kind() == kBlock) return {attr.block()};
  return {attr.blocks().begin(), attr.blocks().end()};
}

void SetText(const std::string& text, Attribute& attribute) {
  IsUtf8(text) ? attribute.set_string_value(text) : attribute.set_bytes_value(text);
}

std::string ModuleOfScope(std::string_view scope) {
  return ForceUtf8(absl::StrJoin(absl::StrSplit(scope, '/', absl::SkipEmpty()), "."));
}

Attribute ImportAttr(const AttrDesc& attr, bool holds_names) {
  Attribute attribute;
  attribute.set_name(ForceUtf8(attr.name()));
  if (!ImportContent(attr, holds_names, attribute)) attribute.set_checksum(ChecksumOf(attr.SerializeAsString()));
  return attribute;
}

absl::Status UpdateAttr(const Attribute& attribute, AttrDesc& attr) {
  const AttrDesc before = std::exchange(attr, {});
  attr.set_name(attribute.name());
  ASSIGN_OR_RETURN(const int kind, ExportContent(attribute, before, attr));
  attr.set_kind(kind);
  return absl::OkStatus();
}

}  // namespace preflight::paddle_format
