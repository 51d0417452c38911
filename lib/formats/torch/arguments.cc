#include "lib/formats/torch/arguments.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/base/status.h"
#include "lib/formats/common/op_table.h"

namespace preflight::torch_format {
namespace {

constexpr std::string_view kOps = "torch.ops.";

template <typename MaybeConstJson>
void CollectNames(MaybeConstJson& json, std::vector<MaybeConstJson*>& names) {
  for (size_t i = 0; i < json.items().size(); ++i) {
    const std::string_view key = json.is_object() ? json.keys()[i] : std::string_view();
    MaybeConstJson& item = json.items()[i];
    if (item.is_string() && (key == "name" || key == "as_name")) names.push_back(&item);
    if (key != "as_graph") CollectNames(item, names);
  }
}

// A number that is not finite is a string.
double NumberOf(const Json& json) {
  double number = 0;
  return absl::SimpleAtod(json.text(), &number) ? number : NAN;
}

Json FromNumber(double number) {
  if (std::isfinite(number)) return Json::Double(number);
  return Json::String(std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
}

// Of a list of values and constants, such as a shape with a symbolic batch.
void ImportMixedList(const Json& list, Attribute& attribute) {
  for (const Json& item : list.items()) {
    attribute.add_strings(!NamesIn(item).empty() ? "_" : KindOf(item) == "as_none" ? "None" : item.At(0).Print());
  }
}

void ImportContent(std::string_view kind, const Json& content, Attribute& attribute) {
  if (kind == "as_bool") {
    attribute.set_bool_value(content.IsTrue());
  } else if (kind == "as_float") {
    attribute.set_double_value(NumberOf(content));
  } else if (const std::optional<int64_t> whole = content.AsInt()) {
    attribute.set_int_value(*whole);
  } else if (!ListHas("as_ints as_floats as_bools as_strings", kind)) {
    attribute.set_string_value(content.is_string() ? content.text() : content.Print());
    return;
  }
  for (const Json& item : content.items()) {
    if (kind == "as_ints") attribute.add_ints(item.AsInt().value_or(0));
    if (kind == "as_floats") attribute.add_doubles(NumberOf(item));
    if (kind == "as_bools") attribute.add_bools(item.IsTrue());
    if (kind == "as_strings") attribute.add_strings(item.text());
  }
}

std::pair<std::string, Json> ExportList(const Attribute& attribute) {
  std::vector<Json> items;
  for (const int64_t number : attribute.ints()) items.push_back(Json::Int(number));
  for (const double number : attribute.doubles()) items.push_back(FromNumber(number));
  for (const float number : attribute.floats()) items.push_back(FromNumber(number));
  for (const bool truth : attribute.bools()) items.push_back(Json::Bool(truth));
  for (const std::string& text : attribute.strings()) items.push_back(Json::String(text));
  const char* kind = items.empty() || !attribute.ints().empty() ? "as_ints"
                     : !attribute.bools().empty()               ? "as_bools"
                     : !attribute.strings().empty()             ? "as_strings"
                                                                : "as_floats";
  return {kind, Json::Array(std::move(items))};
}

}  // namespace

void ImportTarget(std::string_view target, Op& op) {
  if (!absl::ConsumePrefix(&target, kOps)) {
    const size_t dot = target.rfind('.');
    op.set_domain(target.substr(0, dot == std::string_view::npos ? 0 : dot));
    op.set_type(target.substr(dot + 1));
    return;
  }
  std::vector<std::string_view> parts = absl::StrSplit(target, absl::MaxSplits('.', 2));
  parts.resize(3);
  op.set_domain(parts[0]);
  op.set_type(parts[1]);
  if (parts[2] != "default") op.set_overload(parts[2]);
}

std::string ExportTarget(const Op& op) {
  if (op.domain() == "higher_order") return absl::StrCat(kOps, op.domain(), ".", op.type());
  if (ListHas("_operator math torch", op.domain())) return absl::StrCat(op.domain(), ".", op.type());
  return absl::StrCat(kOps, op.domain(), ".", op.type(), ".", op.overload().empty() ? "default" : op.overload());
}

std::vector<const Json*> NamesIn(const Json& argument) {
  std::vector<const Json*> names;
  CollectNames(argument, names);
  return names;
}

std::vector<Json*> NamesIn(Json& argument) {
  std::vector<Json*> names;
  CollectNames(argument, names);
  return names;
}

std::string_view OnlyName(const Json& argument) {
  const std::vector<const Json*> names = NamesIn(argument);
  return names.empty() ? std::string_view() : names[0]->text();
}

std::string_view KindOf(const Json& choice) { return choice.keys().empty() ? std::string_view() : choice.keys()[0]; }

std::optional<Attribute> ImportConstant(const Json& input, size_t position) {
  const Json& argument = input["arg"];
  const std::string_view kind = KindOf(argument);
  const Json& content = argument.At(0);
  const size_t names = NamesIn(argument).size();
  if (kind == "as_none" || kind == "as_graph" ||
      (names > 0 && (!content.is_array() || names >= content.items().size()))) {
    return std::nullopt;
  }
  Attribute attribute;
  attribute.set_name(input["name"].text().empty() ? absl::StrCat("#", position) : input["name"].text());
  names > 0 ? ImportMixedList(content, attribute) : ImportContent(kind, content, attribute);
  return attribute;
}

absl::Status UpdateConstant(const Attribute& attribute, Json& argument) {
  const std::string kind(KindOf(argument));
  const bool is_enum = ListHas("as_scalar_type as_memory_format as_layout", kind);
  const bool is_plain =
      ListHas("as_none as_bool as_int as_float as_string as_ints as_floats as_bools as_strings", kind);
  if (!kind.empty() && !is_plain && !(is_enum && attribute.has_int_value()))
    return Error("one of its kind cannot be edited");
  std::pair<std::string, Json> member;
  switch (attribute.scalar_case()) {
    case Attribute::kBoolValue:
      member = {"as_bool", Json::Bool(attribute.bool_value())};
      break;
    case Attribute::kIntValue:
      member = {is_enum ? kind : "as_int", Json::Int(attribute.int_value())};
      break;
    case Attribute::kFloatValue:
      member = {"as_float", FromNumber(attribute.float_value())};
      break;
    case Attribute::kDoubleValue:
      member = {"as_float", FromNumber(attribute.double_value())};
      break;
    case Attribute::kStringValue:
      member = {"as_string", Json::String(attribute.string_value())};
      break;
    case Attribute::SCALAR_NOT_SET:
      member = ExportList(attribute);
      if (attribute.value_names().empty() && attribute.mentioned_values().empty()) break;
      [[fallthrough]];
    default:
      return Error("a .pt2 has no argument of that kind");
  }
  argument = Json::Object({std::move(member)});
  return absl::OkStatus();
}

}  // namespace preflight::torch_format
