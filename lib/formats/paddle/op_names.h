#ifndef LIB_FORMATS_PADDLE_OP_NAMES_H_
#define LIB_FORMATS_PADDLE_OP_NAMES_H_

#include <string_view>

namespace preflight::paddle_format {

// The ops of Paddle up to 3.3, in either format, that neither alias nor change an operand, unless a row of a table
// says so.
extern const std::string_view kOrdinaryOps;

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_OP_NAMES_H_
