#ifndef LIB_FORMATS_ONNX_TO_PROGRAM_H_
#define LIB_FORMATS_ONNX_TO_PROGRAM_H_

#include "absl/status/status.h"
#include "lib/formats/onnx/tensors.h"
#include "onnx/onnx_pb.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// What the model says, and nothing inferred.
//
// Stored Jobs depend on how `source_index` counts. An op has the position of its node. A graph's values count through
// its inputs, initializers, sparse initializers and node outputs, and then the names that only its value_info and its
// quantisation annotations have.
absl::Status ToProgram(const onnx::ModelProto& model, const TensorReader& tensors, Program& program);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_TO_PROGRAM_H_
