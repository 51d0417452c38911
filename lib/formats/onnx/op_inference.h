#ifndef LIB_FORMATS_ONNX_OP_INFERENCE_H_
#define LIB_FORMATS_ONNX_OP_INFERENCE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lib/formats/onnx/fact.h"

namespace preflight::onnx_format {

// Gives the types of the outputs of the op's block in a slot, for inputs of the given types.
using BlockInference =
    absl::FunctionRef<std::vector<onnx::TypeProto>(const std::string& slot, std::vector<onnx::TypeProto> inputs)>;

// Runs ONNX's own inference for one op, and sets the types of `results`. An op that ONNX does not define at
// `opset_version`, or that has an operand of unknown type, is left alone. Fails if the op contradicts its definition.
absl::Status InferOp(const Op& op, int64_t opset_version, Operands operands, BlockInference infer_block,
                     std::vector<Fact>& results);

// A message of ONNX's on one line.
std::string OneLine(std::string_view message);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_OP_INFERENCE_H_
