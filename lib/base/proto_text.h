#ifndef LIB_BASE_PROTO_TEXT_H_
#define LIB_BASE_PROTO_TEXT_H_

#include <string>

#include "google/protobuf/message.h"

namespace preflight {

// Protobuf's text format, laid out to be read and diffed: a field a line, but one line for each nested message that
// holds no list of messages. Protobuf's own printer can only put everything on one line, or nothing.
std::string PrintText(const google::protobuf::Message& message);

// One field's content on one line, without the field's name. Empty if it is not set.
std::string PrintField(const google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field);

}  // namespace preflight

#endif  // LIB_BASE_PROTO_TEXT_H_
