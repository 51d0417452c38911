#ifndef LIB_FORMATS_COMMON_OPTIMIZER_LINKS_H_
#define LIB_FORMATS_COMMON_OPTIMIZER_LINKS_H_

#include "lib/formats/common/op_table.h"
#include "lib/program/index.h"

namespace preflight {

// Ties each parameter that an optimizer op updates to the gradient that the op reads and the state that it changes.
void LinkOptimizerOperands(const OpTable& table, const ProgramIndex& index, Program& program);

}  // namespace preflight

#endif  // LIB_FORMATS_COMMON_OPTIMIZER_LINKS_H_
