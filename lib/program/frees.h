#ifndef LIB_PROGRAM_FREES_H_
#define LIB_PROGRAM_FREES_H_

#include "lib/job/findings.h"
#include "lib/program/index.h"

namespace preflight {

// Makes a `read-after-free` error for each value whose data the program can read after it has freed the value, and
// before it has written it again. A read of the shape alone is no fault, and nor is a read of another name of the
// same storage.
void CheckFrees(const ProgramIndex& index, Findings& findings);

}  // namespace preflight

#endif  // LIB_PROGRAM_FREES_H_
