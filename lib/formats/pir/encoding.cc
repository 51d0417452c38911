#include "lib/formats/pir/encoding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/base/checked.h"
#include "lib/base/status.h"
#include "lib/program/value.h"

namespace preflight::pir_format {
namespace {

using Dialect = std::pair<std::string_view, std::string_view>;
constexpr auto kDialects =
    std::to_array<Dialect>({{"0", "builtin"}, {"1", ""}, {"2", "cf"}, {"3", "custom_op"}, {"4", "dist_op"}});

struct Element {
  std::string_view type;
  std::string_view name;
  DType dtype;
};
constexpr auto kElements = std::to_array<Element>({
    {"0.t_bool", "bool", BOOL},
    {"0.t_i8", "int8", INT8},
    {"0.t_ui8", "uint8", UINT8},
    {"0.t_i16", "int16", INT16},
    {"0.t_i32", "int32", INT32},
    {"0.t_i64", "int64", INT64},
    {"0.t_f16", "float16", FLOAT16},
    {"0.t_bf16", "bfloat16", BFLOAT16},
    {"0.t_f32", "float32", FLOAT32},
    {"0.t_f64", "float64", FLOAT64},
    {"0.t_c64", "complex64", COMPLEX64},
    {"0.t_c128", "complex128", COMPLEX128},
    {"0.t_f8e4m3fn", "float8_e4m3fn", FLOAT8_E4M3FN},
    {"0.t_f8e5m2", "float8_e5m2", FLOAT8_E5M2},
});

constexpr std::string_view kDenseTensor = "0.t_dtensor";
constexpr std::string_view kArray = "0.a_array";
constexpr std::string_view kBool = "0.a_bool";
constexpr std::string_view kFloat = "0.a_f32";
constexpr std::string_view kDouble = "0.a_f64";
constexpr std::string_view kString = "0.a_str";
constexpr std::string_view kIntArray = "1.a_intarray";

Json Typed(std::string_view kind, Json content) {
  return Json::Object({{"#", Json::String(kind)}, {"D", std::move(content)}});
}

void ImportTensor(const Json& fields, Value& value) {
  const auto* element = std::ranges::find(kElements, fields.At(0)["#"].text(), &Element::type);
  if (element != kElements.end()) value.set_dtype(element->dtype);
  if (!fields.At(1).is_array()) return;
  std::vector<int64_t> dims;
  for (const Json& dim : fields.At(1).items()) dims.push_back(dim.AsInt().value_or(-1));
  value.set_shape(ShapeOfDims(dims));
}

void ImportList(const Json& members, Value& value) {
  value.add_containers(Value::SEQUENCE);
  std::optional<int64_t> total = 0;
  for (const Json& type : members.items()) {
    Value member;
    if (type["#"].text() == kDenseTensor) ImportTensor(type["D"], member);
    total = CheckedAdd(total, IsOmitted(type) ? 0 : SizeInBytes(member, {}).value_or(std::nullopt));
  }
  if (total) value.set_size_bytes(absl::StrCat(*total));
}

// JSON has no spelling for a number that is not finite, so PIR puts one under another key.
std::optional<double> NumberOf(const Json& typed) {
  const std::string& special = typed["VD"].text();
  if (special == "NaN") return NAN;
  if (special == "INF" || special == "-INF") return special == "INF" ? INFINITY : -INFINITY;
  return typed["D"].AsDouble();
}

Json TypedNumber(std::string_view kind, double number) {
  if (std::isfinite(number)) return Typed(kind, Json::Double(number));
  return Json::Object({{"#", Json::String(kind)},
                       {"VD", Json::String(std::isnan(number) ? "NaN"
                                           : number > 0       ? "INF"
                                                              : "-INF")}});
}

// Adds to the list of that kind. False for any other kind.
bool AddElement(const Json& typed, Attribute& attribute) {
  const std::string& kind = typed["#"].text();
  const Json& content = typed["D"];
  const std::optional<double> number = NumberOf(typed);
  if (kind == kBool) {
    attribute.add_bools(content.IsTrue());
  } else if (kind == kFloat && number) {
    attribute.add_floats(static_cast<float>(*number));
  } else if (kind == kDouble && number) {
    attribute.add_doubles(*number);
  } else if (const std::optional<int64_t> whole = content.AsInt()) {
    attribute.add_ints(*whole);
  } else if (content.is_string()) {
    attribute.add_strings(content.text());
  } else {
    return false;
  }
  return true;
}

bool ImportContent(const Json& typed, Attribute& attribute) {
  const std::vector<Json>& items = typed["D"].items();
  if (typed["#"].text() == kIntArray) {
    for (const Json& item : items) attribute.add_ints(item.AsInt().value_or(0));
    return true;
  }
  if (typed["#"].text() == kArray) {
    return std::ranges::all_of(
        items, [&](const Json& item) { return item["#"] == items[0]["#"] && AddElement(item, attribute); });
  }
  Attribute one;
  if (!AddElement(typed, one)) return false;
  if (!one.bools().empty()) attribute.set_bool_value(one.bools(0));
  if (!one.floats().empty()) attribute.set_float_value(one.floats(0));
  if (!one.doubles().empty()) attribute.set_double_value(one.doubles(0));
  if (!one.ints().empty()) attribute.set_int_value(one.ints(0));
  if (!one.strings().empty()) attribute.set_string_value(one.strings(0));
  return true;
}

// `before` is what was there, and says how wide an integer is and what kind of string it is.
Json TypedInt(int64_t number, const Json& before) {
  return Typed(before["D"].AsInt() && before["#"].text().starts_with("0.a_i") ? before["#"].text() : "0.a_i32",
               Json::Int(number));
}

Json ExportList(const Attribute& attribute, const Json& before) {
  std::vector<Json> items;
  const bool is_plain = before["#"].text() == kIntArray;
  for (const int64_t number : attribute.ints())
    items.push_back(is_plain ? Json::Int(number) : TypedInt(number, before["D"].At(0)));
  if (is_plain) return Typed(kIntArray, Json::Array(std::move(items)));
  for (const bool truth : attribute.bools()) items.push_back(Typed(kBool, Json::Bool(truth)));
  for (const float number : attribute.floats()) items.push_back(TypedNumber(kFloat, number));
  for (const double number : attribute.doubles()) items.push_back(TypedNumber(kDouble, number));
  for (const std::string& text : attribute.strings()) items.push_back(Typed(kString, Json::String(text)));
  return Typed(kArray, Json::Array(std::move(items)));
}

absl::StatusOr<Json> ExportContent(const Attribute& attribute, const Json& before) {
  if (Attribute unused; !before.is_null() && !ImportContent(before, unused))
    return Error("one of its kind cannot be edited");
  switch (attribute.scalar_case()) {
    case Attribute::kBoolValue:
      return Typed(kBool, Json::Bool(attribute.bool_value()));
    case Attribute::kIntValue:
      return TypedInt(attribute.int_value(), before);
    case Attribute::kFloatValue:
      return TypedNumber(kFloat, attribute.float_value());
    case Attribute::kDoubleValue:
      return TypedNumber(kDouble, attribute.double_value());
    case Attribute::kStringValue:
      return Typed(before["D"].is_string() ? before["#"].text() : kString, Json::String(attribute.string_value()));
    case Attribute::SCALAR_NOT_SET:
      if (attribute.value_names().empty() && attribute.mentioned_values().empty()) return ExportList(attribute, before);
      [[fallthrough]];
    default:
      return Error("PIR has no attribute of that kind");
  }
}

}  // namespace

bool DefinesValue(const Json& op) {
  const std::string& name = op["#"].text();
  return name == kParameterOp || name == "1.data" || name == "1.feed";
}

void ImportOpName(std::string_view name, Op& op) {
  const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(name, absl::MaxSplits('.', 1));
  const auto* dialect = std::ranges::find(kDialects, parts.first, &Dialect::first);
  op.set_domain(dialect == kDialects.end() ? parts.first : dialect->second);
  op.set_type(parts.second);
}

std::string ExportOpName(const Op& op) {
  const auto* dialect = std::ranges::find(kDialects, op.domain(), &Dialect::second);
  return absl::StrCat(dialect == kDialects.end() ? op.domain() : dialect->first, ".", op.type());
}

absl::Span<const Json> ResultsOf(const Json& op) {
  const Json& results = op["O"];
  return results.is_object() ? absl::MakeConstSpan(&results, 1) : absl::MakeConstSpan(results.items());
}

bool IsOmitted(const Json& type) { return type["#"].text() == "NULL"; }

void ImportType(const Json& type, Value& value) {
  const std::string& kind = type["#"].text();
  if (kind == "0.t_vec") return ImportList(type["D"], value);
  if (kind == kDenseTensor) return ImportTensor(type["D"], value);
  const bool is_array = kind == "1.t_dtensor_array";
  const bool is_sparse = kind == "1.t_selected_rows" || kind.starts_with("1.t_sparse");
  value.add_containers(is_array ? Value::SEQUENCE : is_sparse ? Value::SPARSE : Value::OPAQUE);
  if (is_array || is_sparse) ImportTensor(type["D"], value);
}

const Json& FindAttr(const Json& list, std::string_view name) {
  const auto named = [&](const Json& entry) { return entry["N"].text() == name; };
  return list.At(std::ranges::find_if(list.items(), named) - list.items().begin())["AT"]["D"];
}

void SetAttr(Json& list, std::string_view name, std::string_view kind, Json content) {
  if (!list.is_array()) list = Json::Array();
  const auto found = std::ranges::find_if(list.items(), [&](const Json& entry) { return entry["N"].text() == name; });
  Json& entry = found == list.items().end() ? list.items().emplace_back() : *found;
  entry.Edit("AT") = Typed(kind, std::move(content));
  entry.Edit("N") = Json::String(name);
}

std::optional<bool> ResultFlag(const Json& op, std::string_view name, size_t result) {
  const Json& flag = FindAttr(op["OA"], name).At(result)["D"];
  return flag.is_null() ? std::nullopt : std::optional(flag.IsTrue());
}

void SetResultFlag(Json& op, std::string_view name, size_t result, bool flag) {
  if (ResultFlag(op, name, result) == flag || !op["OA"].is_array()) return;
  std::vector<Json> flags = FindAttr(op["OA"], name).items();
  flags.resize(std::max(ResultsOf(op).size(), result + 1), Typed(kBool, Json::Bool(false)));
  flags[result] = Typed(kBool, Json::Bool(flag));
  SetAttr(op.Edit("OA"), name, kArray, Json::Array(std::move(flags)));
}

Attribute ImportAttr(const Json& entry) {
  Attribute attribute;
  if (!ImportContent(entry["AT"], attribute)) {
    attribute.Clear();
    attribute.set_string_value(entry["AT"]["D"].Print());
  }
  attribute.set_name(entry["N"].text());
  return attribute;
}

absl::Status UpdateAttr(const Attribute& attribute, Json& entry) {
  ASSIGN_OR_RETURN(Json content, ExportContent(attribute, entry["AT"]));
  entry.Edit("AT") = std::move(content);
  entry.Edit("N") = Json::String(attribute.name());
  return absl::OkStatus();
}

absl::StatusOr<Json> MakeDataOp(int64_t id, const Json& type) {
  const auto* element = std::ranges::find(kElements, type["D"].At(0)["#"].text(), &Element::type);
  if (type["#"].text() != kDenseTensor || element == kElements.end())
    return Error("only a tensor of the source can be an input");
  Json op = Json::Object({{"#", Json::String("1.data")},
                          {"A", Json::Array()},
                          {"I", Json::Array()},
                          {"O", Json::Array({Json::Object({{"%", Json::Int(id)}, {"TT", type}})})},
                          {"OA", Json::Array()}});
  Json& attributes = op.Edit("A");
  SetAttr(attributes, "name", kString, Json::String(""));
  SetAttr(attributes, "shape", kIntArray, type["D"].At(1));
  SetAttr(attributes, "dtype", "1.a_dtype", Json::String(element->name));
  SetAttr(attributes, "place", "1.a_place", Json::Array({Json::Int(0), Json::Int(0), Json::String("")}));
  return op;
}

}  // namespace preflight::pir_format
