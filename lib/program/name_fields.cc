#include "lib/program/name_fields.h"

#include <vector>

#include "absl/base/no_destructor.h"
#include "proto/program.pb.h"

namespace preflight {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using Visitor = absl::FunctionRef<void(const NameField&, std::string_view)>;

// A field that holds names, or messages that hold them. Worked out once, so that a walk looks at nothing else.
struct Route {
  const FieldDescriptor* field;
  Spelling spelling;
  std::vector<Route> inside;
};

std::vector<Route> RoutesOf(const Descriptor& type) {
  std::vector<Route> routes;
  for (int i = 0; i < type.field_count(); ++i) {
    Route route = {type.field(i), type.field(i)->options().GetExtension(spelling), {}};
    const Descriptor* child = route.field->message_type();
    if (child != nullptr && child != Program::descriptor() && child != Op::descriptor()) {
      route.inside = RoutesOf(*child);
    }
    if (!route.inside.empty() || (route.spelling != SPELLING_UNSPECIFIED && route.spelling != TEXT)) {
      routes.push_back(std::move(route));
    }
  }
  return routes;
}

void Walk(const Message& message, const std::vector<Route>& routes, Visitor visit) {
  const Reflection& reflection = *message.GetReflection();
  Reflection::ScratchSpace scratch;
  for (const auto& [field, spelling, inside] : routes) {
    if (field->is_repeated()) {
      const int count = reflection.FieldSize(message, field);
      for (int i = 0; i < count; ++i) {
        if (inside.empty()) {
          visit({&message, field, i, spelling}, reflection.GetRepeatedStringView(message, field, i, scratch));
        } else {
          Walk(reflection.GetRepeatedMessage(message, field, i), inside, visit);
        }
      }
    } else if (inside.empty()) {
      const std::string_view name = reflection.GetStringView(message, field, scratch);
      if (!name.empty()) visit({&message, field, -1, spelling}, name);
    } else if (reflection.HasField(message, field)) {
      Walk(reflection.GetMessage(message, field), inside, visit);
    }
  }
}

}  // namespace

void ForEachName(const Message& message, Visitor visit) {
  static const Descriptor* const kOp = Op::descriptor();
  static const absl::NoDestructor<std::vector<Route>> kOpRoutes(RoutesOf(*kOp));
  static const absl::NoDestructor<std::vector<Route>> kBlockRoutes(RoutesOf(*Program::descriptor()));
  Walk(message, message.GetDescriptor() == kOp ? *kOpRoutes : *kBlockRoutes, visit);
}

void Respell(const NameField& place, std::string_view name) {
  auto* message = const_cast<Message*>(place.message);
  if (place.element < 0) {
    message->GetReflection()->SetString(message, place.field, std::string(name));
  } else {
    message->GetReflection()->SetRepeatedString(message, place.field, place.element, std::string(name));
  }
}

}  // namespace preflight
