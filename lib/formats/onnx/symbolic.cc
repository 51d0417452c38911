#include "lib/formats/onnx/symbolic.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/base/checked.h"
#include "lib/formats/onnx/op_table.h"
#include "lib/formats/onnx/types.h"
#include "re2/re2.h"

namespace preflight::onnx_format {
namespace {

// A dimension is an element too: a number, a symbol or unknown.
using Dims = Elements;

bool IsPlainSymbol(std::string_view text) {
  static constexpr LazyRE2 kSymbol = {R"([A-Za-z_][\w.]*)"};
  return RE2::FullMatch(text, *kSymbol);
}

bool Is(const Element& element, int64_t number) { return element == Element(number); }

// A number times some symbols.
struct Product {
  std::optional<int64_t> number = 1;  // Absent if a factor is not known.
  std::vector<std::string> symbols;

  void Multiply(const Element& dim) {
    const auto* text = std::get_if<std::string>(&dim);
    if (text == nullptr) {
      number = std::holds_alternative<int64_t>(dim) ? CheckedMultiply(number, std::get<int64_t>(dim)) : std::nullopt;
      return;
    }
    for (const std::string_view factor : absl::StrSplit(*text, '*')) {
      if (int64_t size = 0; absl::SimpleAtoi(factor, &size) && factor != *text) {
        number = CheckedMultiply(number, size);
      } else if (IsPlainSymbol(factor)) {
        symbols.emplace_back(factor);
      } else {
        number = std::nullopt;
      }
    }
  }

  Element Over(const Product& divisor) && {
    if (!number || divisor.number.value_or(0) <= 0 || *number % *divisor.number != 0) return {};
    for (const std::string& symbol : divisor.symbols) {
      const auto found = std::ranges::find(symbols, symbol);
      if (found == symbols.end()) return {};
      symbols.erase(found);
    }
    const int64_t quotient = *number / *divisor.number;
    if (symbols.empty()) return quotient;
    std::ranges::sort(symbols);
    return absl::StrCat(quotient == 1 ? "" : absl::StrCat(quotient, "*"), absl::StrJoin(symbols, "*"));
  }
};

std::optional<Dims> Reshape(const Op& op, const Fact& data, const Fact& shape) {
  const std::optional<std::vector<int64_t>> length = KnownDims(shape.type);
  if (!length || length->size() != 1 || !FollowedCount(*length)) return std::nullopt;
  Dims dims = shape.elements.value_or(Dims(length->front()));
  const std::optional<Dims> source = DimsOf(data.type);
  Product others;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (Is(dims[i], 0) && IntAttribute(op, "allowzero", 0) == 0)
      dims[i] = source && i < source->size() ? (*source)[i] : Element();
    if (!Is(dims[i], -1)) others.Multiply(dims[i]);
  }
  Product all;
  for (const Element& dim : source.value_or(Dims(1))) all.Multiply(dim);
  std::ranges::replace(dims, Element(int64_t{-1}), std::move(all).Over(others));
  return dims;
}

// The axes that are not sliced, and those that are sliced from their start up to a symbol.
std::optional<Dims> Slice(Operands operands) {
  std::optional<Dims> dims = DimsOf(operands[0]->type);
  const Fact* axes_operand = OperandAt(operands, 3);
  const std::optional<std::vector<int64_t>> axes = axes_operand == nullptr ? std::nullopt : axes_operand->Ints();
  if (!dims || !axes) return std::nullopt;
  const auto setting = [&](size_t operand, size_t i) {
    const Fact* fact = OperandAt(operands, operand);
    if (fact == nullptr) return Element(int64_t{1});
    return fact->elements && i < fact->elements->size() ? (*fact->elements)[i] : Element();
  };
  for (size_t i = 0; i < axes->size(); ++i) {
    const int64_t axis = (*axes)[i] < 0 ? (*axes)[i] + std::ssize(*dims) : (*axes)[i];
    if (axis < 0 || axis >= std::ssize(*dims)) return std::nullopt;
    const Element size = (*dims)[axis];
    (*dims)[axis] = std::monostate();
    const Element end = setting(2, i);
    const auto* symbol = std::get_if<std::string>(&end);
    if (!Is(setting(1, i), 0) || !Is(setting(4, i), 1) || symbol == nullptr) continue;
    if (size == end) (*dims)[axis] = end;
    if (std::holds_alternative<int64_t>(size) && IsPlainSymbol(*symbol)) {
      (*dims)[axis] = absl::StrCat("min(", *symbol, ", ", std::get<int64_t>(size), ")");
    }
  }
  return dims;
}

// "n" against "min(n, 512)" is "n", if the op works at all.
Element Broadcast(const Element& a, const Element& b) {
  const auto caps = [](const Element& capped, const Element& whole) {
    return std::holds_alternative<std::string>(capped) && std::holds_alternative<std::string>(whole) &&
           std::get<std::string>(capped).starts_with(absl::StrCat("min(", std::get<std::string>(whole), ", "));
  };
  if (a == b || Is(b, 1) || caps(b, a)) return a;
  return Is(a, 1) || caps(a, b) ? b : Element();
}

std::optional<Dims> BroadcastAll(absl::Span<const std::optional<Dims>> shapes) {
  Dims all;
  for (const std::optional<Dims>& dims : shapes) {
    if (!dims) return std::nullopt;
    all.insert(all.begin(), dims->size() - std::min(dims->size(), all.size()), int64_t{1});
    std::transform(dims->rbegin(), dims->rend(), all.rbegin(), all.rbegin(), Broadcast);
  }
  return all;
}

std::optional<Dims> Refined(const Op& op, Operands operands) {
  constexpr std::array<std::string_view, 5> kBroadcasting = {"Add", "Sub", "Mul", "Div", "Where"};
  if (op.type() == "Slice") return Slice(operands);
  if (std::ranges::count(operands, nullptr) > 0) return std::nullopt;
  if (op.type() == "Reshape") return Reshape(op, *operands[0], *operands[1]);
  if (op.type() == "Expand") return BroadcastAll({DimsOf(operands[0]->type), operands[1]->elements});
  if (op.type() == "Range" && operands.size() == 3 && operands[0]->Int() == 0 && operands[2]->Int() == 1)
    return operands[1]->elements;
  if (std::ranges::count(kBroadcasting, op.type()) == 0 || FindAttribute(op, "axis") != nullptr) return std::nullopt;
  std::vector<std::optional<Dims>> shapes;
  for (const Fact* operand : operands) shapes.push_back(DimsOf(operand->type));
  return BroadcastAll(shapes);
}

}  // namespace

void RefineSymbolicDims(const Op& op, Operands operands, std::vector<Fact>& results) {
  if (results.size() != 1 || operands.size() < 2 || operands[0] == nullptr || !CanonicalDomain(op.domain()).empty())
    return;
  if (!results[0].type.has_tensor_type() || KnownDims(results[0].type)) return;
  const std::optional<Dims> dims = Refined(op, operands);
  if (!dims) return;
  onnx::TypeProto::Tensor& tensor = *results[0].type.mutable_tensor_type();
  if (!tensor.has_shape()) {
    for (onnx::TensorShapeProto& shape = *tensor.mutable_shape(); shape.dim_size() < std::ssize(*dims);)
      shape.add_dim();
  }
  for (int i = 0; tensor.shape().dim_size() == std::ssize(*dims) && i < tensor.shape().dim_size(); ++i) {
    if (tensor.shape().dim(i).ByteSizeLong() == 0) SetDim((*dims)[i], *tensor.mutable_shape()->mutable_dim(i));
  }
}

}  // namespace preflight::onnx_format
