#ifndef LIB_FORMATS_ONNX_SEQUENCES_H_
#define LIB_FORMATS_ONNX_SEQUENCES_H_

#include <vector>

#include "lib/formats/onnx/fact.h"

namespace preflight::onnx_format {

// Follows the length of a sequence and the shape of each item, which ONNX's types cannot hold. Exporters turn split
// and unbind into sequences.
void FollowSequence(const Op& op, Operands operands, std::vector<Fact>& results);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_SEQUENCES_H_
