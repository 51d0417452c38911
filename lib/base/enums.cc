#include "lib/base/enums.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/descriptor.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight {
namespace {

std::string Bare(std::string_view text) {
  const std::string bare = absl::AsciiStrToLower(absl::StrReplaceAll(text, {{"_", ""}, {"-", ""}, {" ", ""}}));
  // The frameworks differ in these: fp16, float16 and torch.float16; sgd and exact_sgd.
  return absl::StrReplaceAll(bare, {{"torch.", ""}, {"bfloat", "bf"}, {"float", "fp"}, {"exact", ""}});
}

}  // namespace

absl::StatusOr<int> ParseEnumNumber(std::string_view text, const google::protobuf::EnumDescriptor& type) {
  const std::string bare = Bare(text);
  for (int i = 1; i < type.value_count(); ++i) {
    if (Bare(type.value(i)->name()) == bare) return type.value(i)->number();
  }
  std::vector<std::string> names;
  for (int i = 1; i < type.value_count(); ++i) names.push_back(absl::AsciiStrToLower(type.value(i)->name()));
  return Error(Quoted(text), " is not one of ", absl::StrJoin(names, ", "),
               DidYouMean(text, std::vector<std::string_view>(names.begin(), names.end())));
}

std::string EnumNumberText(int number, const google::protobuf::EnumDescriptor& type) {
  const google::protobuf::EnumValueDescriptor* value = type.FindValueByNumber(number);
  return value == nullptr ? absl::StrCat(number) : absl::AsciiStrToLower(value->name());
}

}  // namespace preflight
