#ifndef LIB_FORMATS_ONNX_SYMBOLIC_H_
#define LIB_FORMATS_ONNX_SYMBOLIC_H_

#include <vector>

#include "lib/formats/onnx/fact.h"

namespace preflight::onnx_format {

// Fills in dimensions that ONNX's inference leaves open although symbols tell them: those of Reshape, Range and Slice,
// and of what is broadcast against a slice. With them, a part that is cut out of a model keeps "batch" and "sequence".
void RefineSymbolicDims(const Op& op, Operands operands, std::vector<Fact>& results);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_SYMBOLIC_H_
