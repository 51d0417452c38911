#ifndef LIB_FORMATS_PADDLE_OP_TABLES_H_
#define LIB_FORMATS_PADDLE_OP_TABLES_H_

#include "lib/formats/common/op_table.h"

namespace preflight::paddle_format {

// Operands and results go by slot in the one, and by position in the other.
const OpTable& ProgramDescOps();
const OpTable& PirOps();

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_OP_TABLES_H_
