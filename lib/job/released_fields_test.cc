#include <set>

#include "absl/strings/str_split.h"
#include "lib/testing/testing.h"

namespace preflight {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// A line for each field that a Job can have, and for each value of its enums.
void ListFields(const Descriptor& message, std::set<std::string>& lines) {
  for (int i = 0; i < message.field_count(); ++i) {
    const FieldDescriptor& field = *message.field(i);
    const std::string_view type = field.message_type() != nullptr ? field.message_type()->full_name()
                                  : field.enum_type() != nullptr  ? field.enum_type()->full_name()
                                                                  : field.type_name();
    const std::string line =
        absl::StrCat(field.full_name(), " ", field.number(), field.is_repeated() ? " repeated " : " ", type);
    if (!lines.insert(line).second) continue;
    if (field.message_type() != nullptr) ListFields(*field.message_type(), lines);
    for (int j = 0; field.enum_type() != nullptr && j < field.enum_type()->value_count(); ++j) {
      lines.insert(absl::StrCat(field.enum_type()->value(j)->full_name(), " ", field.enum_type()->value(j)->number()));
    }
  }
}

TEST(SchemaTest, NoReleasedFieldIsRenamedRenumberedOrRetyped) {
  std::set<std::string> current;
  ListFields(*Job::descriptor(), current);
  const std::string released = ReadFile("testdata/stored_jobs/released_fields.txt");
  for (const std::string_view line : absl::StrSplit(released, '\n', absl::SkipEmpty())) {
    EXPECT_EQ(current.erase(std::string(line)), 1) << "Stored Jobs need this: " << line;
  }
  for (const std::string& line : current) ADD_FAILURE() << "Add to released_fields.txt: " << line;
}

}  // namespace
}  // namespace preflight
