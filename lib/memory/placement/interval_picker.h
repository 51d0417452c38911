#ifndef LIB_MEMORY_PLACEMENT_INTERVAL_PICKER_H_
#define LIB_MEMORY_PLACEMENT_INTERVAL_PICKER_H_

#include <vector>

#include "absl/types/span.h"

namespace preflight {

// Hands out intervals: each time, the best-ranked one left that lies within a given range.
// It is a k-d tree over (first, end), so a query takes O(sqrt n) at worst, and far less on real traces.
class IntervalPicker {
 public:
  struct Interval {
    int first = 0;
    int end = 0;
  };
  static constexpr int kNothing = -1;

  explicit IntervalPicker(absl::Span<const Interval> intervals);

  // Makes the intervals in `ranking` available, the best first, and no others.
  void Reset(absl::Span<const int> ranking);
  // Removes and returns the interval's position, or kNothing.
  int Take(Interval range);

 private:
  // The nodes of a subtree are a range of `nodes_`, with its root in the middle.
  struct Node {
    Interval own;
    Interval hull;  // What the subtree's intervals cover together.
    Interval core;  // Their latest first and their earliest end.
    int id = 0;
    int rank = 0;
    int best_rank = 0;  // In the subtree.
  };

  void Build(int from, int to, bool by_first);
  int BestRank(int from, int to) const;
  void Refresh(int from, int to, int changed);
  void Search(int from, int to, Interval range, int& best) const;

  std::vector<Node> nodes_;
  std::vector<int> node_of_rank_;
};

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_INTERVAL_PICKER_H_
