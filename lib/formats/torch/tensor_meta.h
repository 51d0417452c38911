#ifndef LIB_FORMATS_TORCH_TENSOR_META_H_
#define LIB_FORMATS_TORCH_TENSOR_META_H_

#include <string>
#include <string_view>

#include "lib/formats/common/json.h"
#include "proto/program.pb.h"

namespace preflight::torch_format {

// Sets dtype and shape from a TensorMeta.
void ImportTensorMeta(const Json& meta, Value& value);

// From SymPy's spelling, such as "Mul(Integer(2), Symbol('s0', integer=True))", to a Job's. "?" if it has none.
std::string DimFromSympy(std::string_view expression);

// For an op that makes a view where it can and a copy where it must: whether it made a view.
bool MayBeView(const Json& operand_meta, const Json& result_meta);

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_TENSOR_META_H_
