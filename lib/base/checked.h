#ifndef LIB_BASE_CHECKED_H_
#define LIB_BASE_CHECKED_H_

#include <cstdint>
#include <optional>

namespace preflight {

// 64-bit arithmetic that gives nothing instead of wrapping. Nothing in gives nothing out, so that calls can nest.

inline std::optional<int64_t> CheckedAdd(std::optional<int64_t> a, std::optional<int64_t> b) {
  int64_t sum = 0;
  if (!a || !b || __builtin_add_overflow(*a, *b, &sum)) return std::nullopt;
  return sum;
}

inline std::optional<int64_t> CheckedSubtract(std::optional<int64_t> a, std::optional<int64_t> b) {
  int64_t difference = 0;
  if (!a || !b || __builtin_sub_overflow(*a, *b, &difference)) return std::nullopt;
  return difference;
}

inline std::optional<int64_t> CheckedMultiply(std::optional<int64_t> a, std::optional<int64_t> b) {
  int64_t product = 0;
  if (!a || !b || __builtin_mul_overflow(*a, *b, &product)) return std::nullopt;
  return product;
}

// Rounds towards minus infinity, as Python's // does.
inline std::optional<int64_t> CheckedFloorDivide(std::optional<int64_t> a, std::optional<int64_t> b) {
  if (!a || !b || *b == 0) return std::nullopt;
  if (*b == -1) return CheckedSubtract(0, a);
  return (*a / *b) - (*a % *b != 0 && (*a < 0) != (*b < 0) ? 1 : 0);
}

// Has the sign of `b`, as Python's % does.
inline std::optional<int64_t> CheckedFloorModulo(std::optional<int64_t> a, std::optional<int64_t> b) {
  return CheckedSubtract(a, CheckedMultiply(CheckedFloorDivide(a, b), b));
}

}  // namespace preflight

#endif  // LIB_BASE_CHECKED_H_
