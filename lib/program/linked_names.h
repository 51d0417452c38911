#ifndef LIB_PROGRAM_LINKED_NAMES_H_
#define LIB_PROGRAM_LINKED_NAMES_H_

#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "lib/job/findings.h"
#include "lib/program/index.h"
#include "lib/program/rename.h"

namespace preflight {

// What Paddle puts after a name to spell that of its gradient. Its runtime goes by this spelling.
inline constexpr std::string_view kGradientMark = "@GRAD";

// Where a gradient or optimizer state is named after its value, and that is renamed, renames it to match. The names
// in `listed`, which the user has decided one by one, are left as they are.
void CarryLinkedNames(const absl::flat_hash_set<std::string_view>& listed, const ProgramIndex& index, NewNames& names,
                      Findings& findings);

}  // namespace preflight

#endif  // LIB_PROGRAM_LINKED_NAMES_H_
