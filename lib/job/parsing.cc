#include "lib/job/parsing.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/job/merge.h"
#include "re2/re2.h"

namespace preflight {
namespace {

using google::protobuf::Descriptor;

// Protobuf names the field but not its message, so this looks at every enum field of that name.
void CollectEnumValues(const Descriptor& type, std::string_view field_name,
                       absl::flat_hash_set<const Descriptor*>& seen, std::vector<std::string_view>& values) {
  if (!seen.insert(&type).second) return;
  for (int i = 0; i < type.field_count(); ++i) {
    const google::protobuf::FieldDescriptor& field = *type.field(i);
    if (field.message_type() != nullptr) CollectEnumValues(*field.message_type(), field_name, seen, values);
    if (field.enum_type() == nullptr || (!field_name.empty() && field.name() != field_name)) continue;
    for (int j = 1; j < field.enum_type()->value_count(); ++j) values.push_back(field.enum_type()->value(j)->name());
  }
}

// A newer Job is likely to fail on a field that it added, but its version is the cause.
absl::Status BlameVersion(std::string_view text, const absl::Status& failure) {
  static constexpr LazyRE2 kVersion = {R"re((?m)^(?:[^#\n]*[\s{,])?"?format_?[vV]ersion"?\s*:\s*"?(\d+))re"};
  for (int64_t version = 0; RE2::FindAndConsume(&text, *kVersion, &version);)
    RETURN_IF_ERROR(CheckFormatVersion(version));
  return failure;
}

}  // namespace

std::string NoSuchField(std::string_view type_name, std::string_view field) {
  const Descriptor* type = Job::descriptor()->file()->pool()->FindMessageTypeByName(type_name);
  if (type == nullptr) return absl::StrCat("there is no field ", Quoted(field));
  std::vector<std::string_view> names(type->field_count());
  for (int i = 0; i < type->field_count(); ++i) names[i] = type->field(i)->name();
  return absl::StrCat(type->name(), " has no field ", Quoted(field), DidYouMean(field, names));
}

std::string NoSuchValue(std::string_view field, std::string_view value) {
  absl::flat_hash_set<const Descriptor*> seen;
  std::vector<std::string_view> values;
  CollectEnumValues(*Job::descriptor(), field, seen, values);
  return absl::StrCat(field.empty() ? "the field" : field, " cannot be ", Quoted(value), DidYouMean(value, values));
}

std::string Place(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  return absl::StrCat("line ", std::ranges::count(before, '\n') + 1, ", column ",
                      std::ranges::count_if(line, starts_character) + 1);
}

absl::Status MergePart(std::string_view text, size_t start, Job& job, absl::FunctionRef<absl::Status(Job&)> parse) {
  const JobPart part(job);
  if (const absl::Status parsed = parse(*part); !parsed.ok()) return BlameVersion(text, parsed);
  const absl::Status merged = MergeJob(*part, job);
  return merged.ok() || start == 0 ? merged : At(Place(text, start), merged);
}

}  // namespace preflight
