#ifndef LIB_PROGRAM_VALUE_H_
#define LIB_PROGRAM_VALUE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/program/shape.h"
#include "proto/program.pb.h"

namespace preflight {

// What follows from the facts on a value.

// Zero for a type whose elements have no fixed size.
int BitsPerElement(DType dtype);

// The value exists before the program runs, and after.
bool IsPersistent(const Value& value);

// The bytes of the value's storage, or nothing if its facts and `sizes` do not tell. Fails on overflow.
absl::StatusOr<std::optional<int64_t>> SizeInBytes(const Value& value, const DimSizes& sizes,
                                                   Symbols* unbound = nullptr);

// False if what is known of the two types shows that they differ.
bool TypesMayAgree(const Value& a, const Value& b);

// "float32[batch, 768]", "sequence of int64[]", "unknown type".
std::string TypeText(const Value& value);

}  // namespace preflight

#endif  // LIB_PROGRAM_VALUE_H_
