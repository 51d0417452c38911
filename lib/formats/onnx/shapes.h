#ifndef LIB_FORMATS_ONNX_SHAPES_H_
#define LIB_FORMATS_ONNX_SHAPES_H_

#include "absl/status/status.h"
#include "lib/job/findings.h"
#include "lib/program/shape.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// Both work through the ops with ONNX's inference, follow the small tensors that shapes are computed from, and fall
// back on what is declared. An op that contradicts its definition or a declaration is a warning.

// Fills in the types and shapes that the program leaves open.
absl::Status AnnotateShapes(Program& program, Findings& findings);

// Makes the program the one that runs when its symbolic dimensions have these sizes: every shape is worked out anew,
// and a branch that cannot be taken is removed. Calls must have been expanded.
absl::Status SpecializeShapes(const DimSizes& sizes, Program& program, Findings& findings);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_SHAPES_H_
