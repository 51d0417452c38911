#include "lib/formats/common/json.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "simdjson.h"

namespace preflight {
namespace {

namespace ondemand = simdjson::ondemand;

const Json& Null() {
  static const absl::NoDestructor<Json> kNull;
  return *kNull;
}

void PrintString(std::string_view text, std::string& out) {
  out += '"';
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (static_cast<unsigned char>(c) < ' ') {
      out += c == '\n' ? "\\n" : absl::StrFormat("\\u%04x", c);
    } else {
      out += c;
    }
  }
  out += '"';
}

}  // namespace

// simdjson reports a failure by throwing.
class JsonParser {
 public:
  static Json Read(ondemand::value value, int depth) {
    constexpr int kMaxDepth = 400;
    if (depth > kMaxDepth) throw simdjson::simdjson_error(simdjson::DEPTH_ERROR);
    switch (value.type().value()) {
      case ondemand::json_type::object: {
        Json object = Json::Object();
        for (ondemand::field field : value.get_object()) {
          object.keys_.emplace_back(field.unescaped_key().value());
          object.items_.push_back(Read(field.value(), depth + 1));
        }
        return object;
      }
      case ondemand::json_type::array: {
        Json array = Json::Array();
        for (auto item : value.get_array()) array.items_.push_back(Read(item.value(), depth + 1));
        return array;
      }
      case ondemand::json_type::string:
        return Json::String(value.get_string().value());
      case ondemand::json_type::boolean:
        return Json::Bool(value.get_bool().value());
      case ondemand::json_type::number: {
        Json number(Json::Kind::kNumber, std::string(absl::StripAsciiWhitespace(value.raw_json_token())));
        if (!number.AsDouble()) throw simdjson::simdjson_error(simdjson::NUMBER_ERROR);
        return number;
      }
      default:
        if (!value.is_null().value()) throw simdjson::simdjson_error(simdjson::TAPE_ERROR);
        return {};
    }
  }
};

absl::StatusOr<Json> Json::Parse(std::string text) {
  const size_t size = text.size();
  text.append(simdjson::SIMDJSON_PADDING, ' ');
  ondemand::parser parser;
  ondemand::document document;
  simdjson::error_code error = parser.iterate(text.data(), size, text.size()).get(document);
  const char* place = text.data() + size;
  if (error == simdjson::SUCCESS) {
    try {
      Json json = JsonParser::Read(document.get_value(), 0);
      if (document.at_end()) return json;
      error = simdjson::TRAILING_CONTENT;
    } catch (const simdjson::simdjson_error& failure) {
      error = failure.error();
    }
    const simdjson::simdjson_result<const char*> location = document.current_location();
    if (location.error() == simdjson::SUCCESS) place = location.value_unsafe();
  }
  const std::string_view whole = absl::StripAsciiWhitespace(text);
  if (error == simdjson::INCOMPLETE_ARRAY_OR_OBJECT || error == simdjson::UNCLOSED_STRING ||
      std::ranges::count(whole, '{') > std::ranges::count(whole, '}')) {
    return Error("byte ", size, ": the JSON ends too soon; is the file cut off?");
  }
  return Error("byte ", place - text.data(), ": it is not valid JSON: ", simdjson::error_message(error));
}

Json Json::Double(double number) {
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  // Python takes a number without a point for an integer.
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return {Kind::kNumber, std::move(text)};
}

Json Json::Array(std::vector<Json> items) {
  Json array(Kind::kArray, "");
  array.items_ = std::move(items);
  return array;
}

Json Json::Object(std::vector<std::pair<std::string, Json>> members) {
  Json object(Kind::kObject, "");
  for (auto& [key, value] : members) object.Add(std::move(key), std::move(value));
  return object;
}

std::optional<int64_t> Json::AsInt() const {
  int64_t number = 0;
  return kind_ == Kind::kNumber && absl::SimpleAtoi(text_, &number) ? std::optional(number) : std::nullopt;
}

std::optional<double> Json::AsDouble() const {
  double number = 0;
  return kind_ == Kind::kNumber && absl::SimpleAtod(text_, &number) ? std::optional(number) : std::nullopt;
}

const Json& Json::At(size_t position) const { return position < items_.size() ? items_[position] : Null(); }

const Json& Json::operator[](std::string_view key) const {
  return is_object() ? At(std::ranges::find(keys_, key) - keys_.begin()) : Null();
}

Json& Json::Edit(std::string_view key) {
  if (!is_object()) *this = Object();
  const size_t position = std::ranges::find(keys_, key) - keys_.begin();
  if (position == keys_.size()) Add(std::string(key), {});
  return items_[position];
}

void Json::Add(std::string key, Json value) {
  keys_.push_back(std::move(key));
  items_.push_back(std::move(value));
}

std::string Json::Print() const {
  std::string out;
  PrintTo(out);
  return out;
}

void Json::PrintTo(std::string& out) const {
  if (is_string()) return PrintString(text_, out);
  if (!is_array() && !is_object()) {
    out += is_null() ? "null" : text_;
    return;
  }
  out += is_array() ? '[' : '{';
  for (size_t i = 0; i < items_.size(); ++i) {
    if (i > 0) out += ',';
    if (is_object()) {
      PrintString(keys_[i], out);
      out += ':';
    }
    items_[i].PrintTo(out);
  }
  out += is_array() ? ']' : '}';
}

}  // namespace preflight
