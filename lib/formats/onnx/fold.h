#ifndef LIB_FORMATS_ONNX_FOLD_H_
#define LIB_FORMATS_ONNX_FOLD_H_

#include <vector>

#include "lib/formats/onnx/fact.h"

namespace preflight::onnx_format {

// Works out the elements of small results, whose types are already inferred. Exporters compute shapes with chains of
// Shape, Gather, Concat and arithmetic, and what a Reshape gives is known only once those are followed.
void Fold(const Op& op, Operands operands, std::vector<Fact>& results);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_FOLD_H_
