#include "lib/program/shape.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "lib/base/checked.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight {
namespace {

using Size = std::optional<int64_t>;

bool StartsSymbol(char c) { return absl::ascii_isalpha(c) || c == '_' || !absl::ascii_isascii(c); }
bool ContinuesSymbol(char c) { return StartsSymbol(c) || absl::ascii_isdigit(c) || c == '.'; }

// Recursive descent. The first failure is kept, and what follows it has no size.
class Evaluator {
 public:
  Evaluator(std::string_view text, const DimSizes& sizes, Symbols* unbound)
      : rest_(text), sizes_(sizes), unbound_(unbound) {}

  absl::StatusOr<Size> Evaluate() {
    const Size size = Sum();
    if (!AtEnd()) Fail(absl::StrCat("unexpected ", Quoted(rest_)));
    if (size && *size < 0) Fail(absl::StrCat("it comes to ", *size, ", and a size cannot be negative"));
    if (!failure_.empty()) return Error(failure_);
    return size;
  }

 private:
  static constexpr int kMaxDepth = 100;
  using Operation = Size (*)(Size, Size);

  bool AtEnd() {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return rest_.empty();
  }

  bool Take(std::string_view token) { return !AtEnd() && absl::ConsumePrefix(&rest_, token); }

  std::string_view TakeWhile(bool (*belongs)(char)) {
    const std::string_view token = rest_.substr(0, std::ranges::find_if_not(rest_, belongs) - rest_.begin());
    rest_.remove_prefix(token.size());
    return token;
  }

  Size Fail(std::string cause) {
    if (failure_.empty()) failure_ = std::move(cause);
    rest_ = "";
    return std::nullopt;
  }

  Size Apply(Operation operation, Size a, Size b) {
    const Size result = operation(a, b);
    if (!a || !b || result) return result;
    return Fail(*b == 0 ? "it divides by zero" : "it does not fit in 64 bits");
  }

  Size Sum() {
    Size size = Product();
    while (true) {
      const Operation operation = Take("+") ? CheckedAdd : Take("-") ? CheckedSubtract : nullptr;
      if (operation == nullptr) return size;
      size = Apply(operation, size, Product());
    }
  }

  Size Product() {
    Size size = Factor();
    while (true) {
      const Operation operation = Take("*")    ? CheckedMultiply
                                  : Take("//") ? CheckedFloorDivide
                                  : Take("%")  ? CheckedFloorModulo
                                               : nullptr;
      if (operation == nullptr) return size;
      size = Apply(operation, size, Factor());
    }
  }

  Size Factor() {
    if (++depth_ > kMaxDepth) return Fail("it nests more than 100 deep");
    const Size size = Atom();
    --depth_;
    return size;
  }

  Size Atom() {
    if (AtEnd()) return Fail("a number or a name is missing");
    if (Take("-")) return Apply(CheckedSubtract, 0, Factor());
    if (Take(kUnknownDim)) return std::nullopt;
    if (Take("(")) return Closed(Sum());
    if (Take("'")) return QuotedSymbol();
    if (absl::ascii_isdigit(rest_[0])) {
      int64_t number = 0;
      const std::string_view digits = TakeWhile([](char c) { return absl::ascii_isdigit(c); });
      return absl::SimpleAtoi(digits, &number) ? number : Fail("it does not fit in 64 bits");
    }
    if (!StartsSymbol(rest_[0])) return Fail(absl::StrCat("unexpected ", Quoted(rest_)));
    const std::string_view symbol = TakeWhile(ContinuesSymbol);
    return Take("(") ? Call(symbol) : Lookup(symbol);
  }

  Size Closed(Size size) { return Take(")") ? size : Fail("a \")\" is missing"); }

  Size Call(std::string_view function) {
    const bool is_max = absl::EqualsIgnoreCase(function, "max");
    if (!is_max && !absl::EqualsIgnoreCase(function, "min")) return Fail("the only functions are min and max");
    Size size = Sum();
    while (Take(",")) {
      const Size next = Sum();
      if (!size || !next) {
        size = std::nullopt;
      } else {
        size = is_max ? std::max(*size, *next) : std::min(*size, *next);
      }
    }
    return Closed(size);
  }

  Size QuotedSymbol() {
    std::string symbol;
    while (true) {
      symbol += TakeWhile([](char c) { return c != '\''; });
      if (!absl::ConsumePrefix(&rest_, "'")) return Fail("a quotation mark is never closed");
      if (!absl::ConsumePrefix(&rest_, "'")) return Lookup(symbol);
      symbol += '\'';
    }
  }

  Size Lookup(std::string_view symbol) {
    if (const auto found = sizes_.find(symbol); found != sizes_.end()) return found->second;
    if (unbound_ != nullptr) unbound_->emplace(symbol);
    return std::nullopt;
  }

  std::string_view rest_;
  const DimSizes& sizes_;
  Symbols* unbound_;
  std::string failure_;
  int depth_ = 0;
};

// "batch-size" is a name; "n - 1" and "n-1" are arithmetic.
bool IsHyphenated(std::string_view name) {
  for (size_t i = 1; i + 1 < name.size(); ++i) {
    if (name[i] == '-' && ContinuesSymbol(name[i - 1]) && StartsSymbol(name[i + 1])) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<std::vector<std::string_view>> SplitShape(std::string_view shape) {
  std::string_view list = absl::StripAsciiWhitespace(shape);
  if (!absl::ConsumePrefix(&list, "[") || !absl::ConsumeSuffix(&list, "]")) {
    return Error("the shape ", Quoted(shape), " is not in brackets, as in \"[batch, 768]\"");
  }
  std::vector<std::string_view> dims;
  if (absl::StripAsciiWhitespace(list).empty()) return dims;
  size_t start = 0;
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i] == '\'') quoted = !quoted;
    if (quoted) continue;
    if (list[i] == '(') ++depth;
    if (list[i] == ')') --depth;
    if (list[i] == ',' && depth == 0) {
      dims.push_back(absl::StripAsciiWhitespace(list.substr(start, i - start)));
      start = i + 1;
    }
  }
  dims.push_back(absl::StripAsciiWhitespace(list.substr(start)));
  return dims;
}

std::string JoinShape(absl::Span<const std::string> dims) { return absl::StrCat("[", absl::StrJoin(dims, ", "), "]"); }

std::string ShapeOfDims(absl::Span<const int64_t> dims) {
  const auto spell = [](std::string* out, int64_t dim) {
    *out += dim < 0 ? std::string(kUnknownDim) : absl::StrCat(dim);
  };
  return absl::StrCat("[", absl::StrJoin(dims, ", ", spell), "]");
}

std::optional<std::vector<int64_t>> DimsOfShape(std::string_view shape, const DimSizes& sizes) {
  const absl::StatusOr<std::vector<std::string_view>> texts = SplitShape(shape);
  if (!texts.ok()) return std::nullopt;
  std::vector<int64_t> dims;
  for (const std::string_view text : *texts) dims.push_back(EvaluateDim(text, sizes).value_or(Size()).value_or(-1));
  return dims;
}

absl::StatusOr<Size> EvaluateDim(std::string_view dim, const DimSizes& sizes, Symbols* unbound) {
  if (int64_t number = 0; absl::SimpleAtoi(dim, &number) && number >= 0) return number;
  if (const auto whole = sizes.find(dim); whole != sizes.end()) return whole->second;
  absl::StatusOr<Size> size = Evaluator(dim, sizes, unbound).Evaluate();
  return size.ok() ? size : At(absl::StrCat("the size ", Quoted(dim.substr(0, 200))), size.status());
}

std::string DimFromName(std::string_view name) {
  if (name.empty() || name == kUnknownDim) return std::string(kUnknownDim);
  if (StartsSymbol(name[0]) && std::ranges::all_of(name, ContinuesSymbol)) return std::string(name);
  Symbols symbols;
  const bool is_expression = name.find_first_of("'?") == std::string_view::npos && !IsHyphenated(name) &&
                             absl::StripAsciiWhitespace(name) == name && EvaluateDim(name, {}, &symbols).ok() &&
                             !symbols.empty();
  return is_expression ? std::string(name) : absl::StrCat("'", absl::StrReplaceAll(name, {{"'", "''"}}), "'");
}

std::string NameFromDim(std::string_view dim) {
  if (dim.size() < 2 || !dim.starts_with('\'') || !dim.ends_with('\'')) return std::string(dim);
  std::string name = absl::StrReplaceAll(dim.substr(1, dim.size() - 2), {{"''", "'"}});
  return DimFromName(name) == dim ? name : std::string(dim);
}

bool ShapesMayAgree(std::string_view a, std::string_view b) {
  const auto a_dims = SplitShape(a);
  const auto b_dims = SplitShape(b);
  if (!a_dims.ok() || !b_dims.ok()) return true;
  return std::ranges::equal(*a_dims, *b_dims, [](std::string_view x, std::string_view y) {
    int64_t x_size = 0;
    int64_t y_size = 0;
    return !absl::SimpleAtoi(x, &x_size) || !absl::SimpleAtoi(y, &y_size) || x_size == y_size;
  });
}

}  // namespace preflight
