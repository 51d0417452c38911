#ifndef LIB_FORMATS_ONNX_TO_MODEL_H_
#define LIB_FORMATS_ONNX_TO_MODEL_H_

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// Makes in `model` the changes that turn `original`, which ToProgram gave for it, into `program`. What is the same in
// both is not touched, so all that a Job leaves out stays as it was. `model` must live in an arena.
absl::Status UpdateModel(const Program& program, const Program& original, onnx::ModelProto& model);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_TO_MODEL_H_
