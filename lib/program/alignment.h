#ifndef LIB_PROGRAM_ALIGNMENT_H_
#define LIB_PROGRAM_ALIGNMENT_H_

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/types/span.h"

namespace preflight {

// Pairs up the positions of two sequences, in order: first a longest common subsequence, and then, between each two
// of its pairs, what is left on both sides. Sequences that are over 2,000 edits apart are paired by position.
std::vector<std::pair<int, int>> AlignSequences(absl::Span<const size_t> a, absl::Span<const size_t> b);

}  // namespace preflight

#endif  // LIB_PROGRAM_ALIGNMENT_H_
