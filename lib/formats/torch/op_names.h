#ifndef LIB_FORMATS_TORCH_OP_NAMES_H_
#define LIB_FORMATS_TORCH_OP_NAMES_H_

#include <string_view>

namespace preflight::torch_format {

// The ATen ops of torch 2.10 that neither alias nor change an operand, unless a row of the table says so.
extern const std::string_view kElementwiseOps;
extern const std::string_view kOrdinaryOps;

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_OP_NAMES_H_
