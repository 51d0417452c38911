#ifndef LIB_FORMATS_PADDLE_CAPTURES_H_
#define LIB_FORMATS_PADDLE_CAPTURES_H_

#include "lib/program/index.h"

namespace preflight::paddle_format {

// A `while` or a `conditional_block` lists the outer variables that its block uses. Takes out of those lists, and out
// of the op's attributes, the ones that only the block's training ops use.
void DropTrainingCaptures(const ProgramIndex& index, Program& program);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_CAPTURES_H_
