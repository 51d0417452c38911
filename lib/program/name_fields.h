#ifndef LIB_PROGRAM_NAME_FIELDS_H_
#define LIB_PROGRAM_NAME_FIELDS_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "google/protobuf/message.h"
#include "proto/options.pb.h"

namespace preflight {

// One place in a message where the name of a value is spelt.
struct NameField {
  const google::protobuf::Message* message = nullptr;
  const google::protobuf::FieldDescriptor* field = nullptr;
  int element = -1;  // The position in a repeated field.
  Spelling spelling = SPELLING_UNSPECIFIED;
};

// Visits every name in `message`, going by the `spelling` options of the schema. It does not enter ops or blocks, and
// passes over a singular field that is empty. `message` is a Program or an Op.
void ForEachName(const google::protobuf::Message& message,
                 absl::FunctionRef<void(const NameField&, std::string_view name)> visit);

// Puts `name` in that place. The caller must own the message.
void Respell(const NameField& place, std::string_view name);

}  // namespace preflight

#endif  // LIB_PROGRAM_NAME_FIELDS_H_
