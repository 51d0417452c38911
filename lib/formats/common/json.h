#ifndef LIB_FORMATS_COMMON_JSON_H_
#define LIB_FORMATS_COMMON_JSON_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace preflight {

// A JSON document that can be edited, and that keeps the order of keys and every digit of a number.
//
// Asking for what is not there, or is of another kind, gives null or an empty list, so that lookups can be chained.
class Json {
 public:
  enum class Kind : uint8_t { kNull, kBool, kNumber, kString, kArray, kObject };

  // A failure names the byte.
  static absl::StatusOr<Json> Parse(std::string text);

  Json() = default;
  static Json Bool(bool truth) { return {Kind::kBool, truth ? "true" : "false"}; }
  static Json Int(int64_t number) { return {Kind::kNumber, std::to_string(number)}; }
  // `number` is finite.
  static Json Double(double number);
  static Json String(std::string_view text) { return {Kind::kString, std::string(text)}; }
  static Json Array(std::vector<Json> items = {});
  static Json Object(std::vector<std::pair<std::string, Json>> members = {});

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::kNull; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_array() const { return kind_ == Kind::kArray; }
  bool is_object() const { return kind_ == Kind::kObject; }

  // A string's content, or how a number or a truth value is spelt.
  const std::string& text() const { return text_; }
  std::optional<int64_t> AsInt() const;
  std::optional<double> AsDouble() const;
  // For `true` and 1.
  bool IsTrue() const { return text_ == "true" || text_ == "1"; }

  // An array's elements, or an object's values in the order of `keys`.
  const std::vector<Json>& items() const { return items_; }
  std::vector<Json>& items() { return items_; }
  const std::vector<std::string>& keys() const { return keys_; }

  const Json& At(size_t position) const;
  const Json& operator[](std::string_view key) const;
  // Adds the member if it is missing.
  Json& Edit(std::string_view key);
  // For a key that the object is known not to have.
  void Add(std::string key, Json value);

  std::string Print() const;

  friend bool operator==(const Json&, const Json&) = default;

 private:
  friend class JsonParser;

  Json(Kind kind, std::string text) : kind_(kind), text_(std::move(text)) {}
  void PrintTo(std::string& out) const;

  Kind kind_ = Kind::kNull;
  std::string text_;
  std::vector<Json> items_;
  std::vector<std::string> keys_;
};

}  // namespace preflight

#endif  // LIB_FORMATS_COMMON_JSON_H_
