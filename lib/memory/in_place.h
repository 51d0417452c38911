#ifndef LIB_MEMORY_IN_PLACE_H_
#define LIB_MEMORY_IN_PLACE_H_

#include <vector>

#include "lib/memory/liveness.h"

namespace preflight {

// Lets a result take the storage of a `reusable` operand of the same size, where that dies at the op and is the
// planner's to overwrite: never an input, an output or state. The storages are those of freeing at last use.
void ReuseOperands(const ProgramIndex& index, const Timeline& timeline, const DimSizes& sizes,
                   std::vector<Storage>& storages);

}  // namespace preflight

#endif  // LIB_MEMORY_IN_PLACE_H_
