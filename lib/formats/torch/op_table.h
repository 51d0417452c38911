#ifndef LIB_FORMATS_TORCH_OP_TABLE_H_
#define LIB_FORMATS_TORCH_OP_TABLE_H_

#include "lib/formats/common/op_table.h"

namespace preflight::torch_format {

// The slot of an operand is the name of its argument.
const OpTable& TorchOps();

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_OP_TABLE_H_
