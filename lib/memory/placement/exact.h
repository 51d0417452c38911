#ifndef LIB_MEMORY_PLACEMENT_EXACT_H_
#define LIB_MEMORY_PLACEMENT_EXACT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "lib/memory/placement/attempt.h"
#include "lib/memory/placement/model.h"
#include "lib/memory/placement/problem.h"

namespace preflight {

// Decides whether items fit a capacity, by attempts that run side by side. The attempts are numbered, and the answer
// is that of the first by number that has one, so that it does not depend on the threads.
class ExactSearch {
 public:
  // Any thread may call `should_stop`, which must outlive this.
  ExactSearch(absl::Span<const Item> items, int threads, absl::FunctionRef<bool()> should_stop);

  // Moves the items of `placement`, a valid one, below `capacity`. Each stretch of time that no item joins to the next
  // is a problem of its own, and keeps its new offsets even if another stretch does not fit. Takes from `work`.
  Verdict Fit(int64_t capacity, int64_t& work, Placement& placement);

  // The least work with which Fit can hope to move the items below `capacity`. Nothing if there are too many.
  std::optional<int64_t> LeastWork(int64_t capacity, const Placement& placement);

 private:
  struct Part {
    std::vector<int> items;
    std::optional<Model> model;  // Made when it is needed.
    uint64_t attempts = 0;
  };

  int64_t TopOf(const Part& part, const Placement& placement) const;
  const Model& ModelOf(Part& part) const;
  Answer Race(Part& part, int64_t capacity, int64_t most_work) const;

  absl::Span<const Item> items_;
  int threads_;
  absl::FunctionRef<bool()> should_stop_;
  std::vector<Part> parts_;
};

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_EXACT_H_
