#ifndef LIB_FORMATS_ONNX_ATTRIBUTES_H_
#define LIB_FORMATS_ONNX_ATTRIBUTES_H_

#include "absl/status/statusor.h"
#include "lib/formats/onnx/tensors.h"
#include "onnx/onnx_pb.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// The attribute holds graphs, which a Job has as blocks of the op.
bool HoldsGraphs(const onnx::AttributeProto& attribute);

// With `names_values`, its strings are the names of values.
absl::Status ImportAttribute(const onnx::AttributeProto& from, bool names_values, const TensorReader& tensors,
                             Attribute& to);

// Content that stayed in the source is left out, and an empty list has no type.
onnx::AttributeProto ExportAttribute(const Attribute& attribute);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_ATTRIBUTES_H_
