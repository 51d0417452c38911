#ifndef LIB_PROGRAM_SELECTION_H_
#define LIB_PROGRAM_SELECTION_H_

#include <vector>

#include "lib/program/index.h"

namespace preflight {

// The part of a program that a clone keeps.
struct Selection {
  std::vector<bool> ops;     // By id. An op inside one that is not kept is not kept either.
  std::vector<bool> values;  // By id: values to keep even though no kept op uses them.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Assignment> assignments;  // Of the outermost block. The values that they name must be selected.
};

// Removes all else, training code included. A value stays, with all its facts, if it is selected, or if a kept op or a
// fact of a kept value names it.
void KeepOnly(const Selection& selection, const ProgramIndex& index, Program& program);

}  // namespace preflight

#endif  // LIB_PROGRAM_SELECTION_H_
