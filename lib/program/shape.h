#ifndef LIB_PROGRAM_SHAPE_H_
#define LIB_PROGRAM_SHAPE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace preflight {

// Shapes and dimensions in the form that a Job spells them: "[batch, 2*n + 1, ?, 'beam width']".

inline constexpr std::string_view kUnknownDim = "?";

using DimSizes = absl::btree_map<std::string, int64_t>;
using Symbols = absl::btree_set<std::string>;

// The text of each dimension. The views point into `shape`.
absl::StatusOr<std::vector<std::string_view>> SplitShape(std::string_view shape);
std::string JoinShape(absl::Span<const std::string> dims);
// A negative size is an unknown one.
std::string ShapeOfDims(absl::Span<const int64_t> dims);
// The reverse, with -1 for each size that is not a number. Nothing for an unknown rank.
std::optional<std::vector<int64_t>> DimsOfShape(std::string_view shape, const DimSizes& sizes = {});

// The dimension's size, or nothing if it depends on "?" or on a symbol that `sizes` lacks; `unbound` collects those.
// Malformed text, overflow and a negative result are errors.
absl::StatusOr<std::optional<int64_t>> EvaluateDim(std::string_view dim, const DimSizes& sizes,
                                                   Symbols* unbound = nullptr);

// From the name that a framework gives a symbolic dimension, and back. A name that is an expression stays one.
std::string DimFromName(std::string_view name);
std::string NameFromDim(std::string_view dim);

// False if the two differ in rank or in a size that both give as a number. An absent shape agrees with any.
bool ShapesMayAgree(std::string_view a, std::string_view b);

}  // namespace preflight

#endif  // LIB_PROGRAM_SHAPE_H_
