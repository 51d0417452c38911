#include "lib/formats/onnx/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "lib/base/checked.h"

namespace preflight::onnx_format {
namespace {

using std::string_view_literals::operator""sv;

constexpr std::array kBinary = {"Add"sv,         "Sub"sv,     "Mul"sv,           "Div"sv, "Mod"sv, "Pow"sv,   "Min"sv,
                                "Max"sv,         "Sum"sv,     "And"sv,           "Or"sv,  "Xor"sv, "Equal"sv, "Less"sv,
                                "LessOrEqual"sv, "Greater"sv, "GreaterOrEqual"sv};
constexpr std::array kUnary = {"Neg"sv,  "Abs"sv,   "Not"sv,  "Relu"sv,      "Floor"sv,
                               "Ceil"sv, "Round"sv, "Sqrt"sv, "Reciprocal"sv};

Element Known(std::optional<int64_t> number) { return number ? Element(*number) : Element(); }
Element Truth(bool truth) { return static_cast<int64_t>(truth); }

std::optional<double> Real(const Element& element) {
  if (const auto* integer = std::get_if<int64_t>(&element)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(&element)) return *real;
  return std::nullopt;
}

template <typename Number>
Element Compare(std::string_view type, Number a, Number b) {
  if (type == "Min") return std::min(a, b);
  if (type == "Max") return std::max(a, b);
  if (type == "Equal") return Truth(a == b);
  if (type == "Less") return Truth(a < b);
  if (type == "LessOrEqual") return Truth(a <= b);
  if (type == "Greater") return Truth(a > b);
  if (type == "GreaterOrEqual") return Truth(a >= b);
  return {};
}

Element CombineIntegers(std::string_view type, int64_t a, int64_t b) {
  if (type == "Add" || type == "Sum") return Known(CheckedAdd(a, b));
  if (type == "Sub") return Known(CheckedSubtract(a, b));
  if (type == "Mul") return Known(CheckedMultiply(a, b));
  if (type == "Div") return CheckedFloorDivide(a, b) ? Element(a / b) : Element();  // ONNX rounds towards zero.
  if (type == "Mod") return Known(CheckedFloorModulo(a, b));
  if (type == "FMod") return CheckedFloorDivide(a, b) ? Element(a % b) : Element();
  if (type == "And") return Truth(a != 0 && b != 0);
  if (type == "Or") return Truth(a != 0 || b != 0);
  if (type == "Xor") return Truth((a != 0) != (b != 0));
  return Compare(type, a, b);
}

Element CombineReals(std::string_view type, double a, double b) {
  if (type == "Add" || type == "Sum") return a + b;
  if (type == "Sub") return a - b;
  if (type == "Mul") return a * b;
  if (type == "Div") return a / b;
  if (type == "FMod") return std::fmod(a, b);
  if (type == "Pow") return std::pow(a, b);
  return Compare(type, a, b);
}

// Exporters compare a size with -1 to see whether it is to be kept, and multiply it by one.
Element CombineWithSymbol(std::string_view type, const Element& symbol, const Element& other) {
  const auto* number = std::get_if<int64_t>(&other);
  if (type == "Equal" && (symbol == other || (number != nullptr && *number < 0))) return Truth(symbol == other);
  const bool neutral = number != nullptr && ((type == "Mul" && *number == 1) || (type == "Add" && *number == 0));
  return neutral ? symbol : Element();
}

Element ApplyUnary(std::string_view type, const Element& element) {
  const Element zero = std::holds_alternative<double>(element) ? Element(0.0) : Element(int64_t{0});
  if (type == "Neg") return Combine("Sub", zero, element);
  if (type == "Not") return Combine("Equal", zero, element);
  if (type == "Relu") return Combine("Max", zero, element);
  if (type == "Abs") {
    return std::holds_alternative<std::string>(element) ? element : Combine("Max", element, ApplyUnary("Neg", element));
  }
  const std::optional<double> real = Real(element);
  if (!real) return {};
  if (type == "Floor") return std::floor(*real);
  if (type == "Ceil") return std::ceil(*real);
  if (type == "Round") return std::nearbyint(*real);
  return type == "Sqrt" ? std::sqrt(*real) : 1 / *real;
}

template <typename Integer>
Element CastToInteger(const Element& element) {
  constexpr double kTwoToThe63 = 0x1p63;
  if (std::holds_alternative<std::string>(element)) return sizeof(Integer) >= 4 ? element : Element();
  std::optional<int64_t> number;
  if (const auto* integer = std::get_if<int64_t>(&element)) number = *integer;
  if (const auto* real = std::get_if<double>(&element); real != nullptr && std::abs(*real) < kTwoToThe63) {
    number = static_cast<int64_t>(*real);
  }
  return number && std::in_range<Integer>(*number) ? Element(*number) : Element();
}

}  // namespace

Element Combine(std::string_view type, const Element& a, const Element& b) {
  if (std::holds_alternative<std::string>(a)) return CombineWithSymbol(type, a, b);
  if (std::holds_alternative<std::string>(b)) return CombineWithSymbol(type, b, a);
  if (std::holds_alternative<int64_t>(a) && std::holds_alternative<int64_t>(b) && type != "Pow") {
    return CombineIntegers(type, std::get<int64_t>(a), std::get<int64_t>(b));
  }
  const std::optional<double> x = Real(a);
  const std::optional<double> y = Real(b);
  return x && y ? CombineReals(type, *x, *y) : Element();
}

std::optional<Element> ApplyElementwise(const Op& op, absl::Span<const Element> operands) {
  std::string_view type = op.type();
  if (operands.empty()) return std::nullopt;
  if (type == "Where" && operands.size() == 3) {
    const auto* condition = std::get_if<int64_t>(operands.data());
    return condition == nullptr ? Element() : operands[*condition != 0 ? 1 : 2];
  }
  if (std::ranges::count(kUnary, type) > 0) return ApplyUnary(type, operands[0]);
  if (std::ranges::count(kBinary, type) == 0) return std::nullopt;
  if (type == "Mod" && IntAttribute(op, "fmod", 0) != 0) type = "FMod";
  Element result = operands[0];
  for (const Element& next : operands.subspan(1)) result = Combine(type, result, next);
  return result;
}

Element CastElement(const Element& element, int32_t element_type) {
  const std::optional<double> real = Real(element);
  switch (element_type) {
    case onnx::TensorProto::INT64:
      return CastToInteger<int64_t>(element);
    case onnx::TensorProto::INT32:
      return CastToInteger<int32_t>(element);
    case onnx::TensorProto::INT16:
      return CastToInteger<int16_t>(element);
    case onnx::TensorProto::INT8:
      return CastToInteger<int8_t>(element);
    case onnx::TensorProto::UINT32:
      return CastToInteger<uint32_t>(element);
    case onnx::TensorProto::UINT16:
      return CastToInteger<uint16_t>(element);
    case onnx::TensorProto::UINT8:
      return CastToInteger<uint8_t>(element);
    case onnx::TensorProto::BOOL:
      return real ? Truth(*real != 0) : Element();
    case onnx::TensorProto::FLOAT:
      return real ? Element(static_cast<double>(static_cast<float>(*real))) : Element();
    case onnx::TensorProto::DOUBLE:
      return real ? Element(*real) : Element();
    default:
      return {};
  }
}

}  // namespace preflight::onnx_format
