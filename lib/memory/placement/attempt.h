#ifndef LIB_MEMORY_PLACEMENT_ATTEMPT_H_
#define LIB_MEMORY_PLACEMENT_ATTEMPT_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lib/memory/placement/model.h"

namespace preflight {

enum class Verdict : uint8_t { kFits, kCannotFit, kUndecided };

struct Answer {
  Verdict verdict = Verdict::kUndecided;
  std::vector<int64_t> offsets;  // For each shape, if it fits.
  int64_t work = 0;              // In the units of SearchState::work().
};

// One depth-first search for a placement within `capacity`, with restarts. Given enough work it decides any problem.
// Its answer depends on the other arguments alone, unless `should_stop`, which it asks now and then, says yes.
Answer Attempt(const Model& model, int64_t capacity, uint64_t seed, int64_t most_work,
               absl::FunctionRef<bool()> should_stop);

// About what it takes to place every shape once, without a dead end.
int64_t WorkOfOneDescent(const Model& model);

// 1, 1, 2, 1, 1, 2, 4, 1, ... from index 0: Luby's lengths for runs, which are near the best for any odds of success.
int64_t Luby(uint64_t index);

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_ATTEMPT_H_
