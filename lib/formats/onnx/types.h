#ifndef LIB_FORMATS_ONNX_TYPES_H_
#define LIB_FORMATS_ONNX_TYPES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "lib/program/shape.h"
#include "onnx/onnx_pb.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// Between ONNX's types and the type fields of a Value: containers, key_dtypes, dtype and shape.

// Unspecified for a type that is newer than the schema.
DType ToDType(int32_t element_type);

// Replaces the type fields of `value`.
void ImportType(const onnx::TypeProto& type, Value& value);

// A dimension that `sizes` settles becomes a number.
onnx::TypeProto ExportType(const Value& value, const DimSizes& sizes = {});

onnx::TypeProto TensorType(int32_t element_type, absl::Span<const int64_t> dims);

// The dimensions of a tensor, if all are numbers.
std::optional<std::vector<int64_t>> KnownDims(const onnx::TypeProto& type);

// The tensor type inside any containers, or null.
onnx::TypeProto::Tensor* InnerTensor(onnx::TypeProto& type);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_TYPES_H_
