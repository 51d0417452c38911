#include "lib/program/alignment.h"

#include <algorithm>

namespace preflight {
namespace {

using Pairs = std::vector<std::pair<int, int>>;

// The search keeps memory quadratic in this.
constexpr int kMaxEdits = 2000;

// Myers' greedy search. rounds[d][i] is how far into `a` one gets with d edits, of which i are deletions.
using Rounds = std::vector<std::vector<int>>;

bool EndsWithInsertion(const Rounds& rounds, int edits, int deletions) {
  return deletions == 0 || (deletions < edits && rounds[edits - 1][deletions - 1] < rounds[edits - 1][deletions]);
}

int StartOfRun(const Rounds& rounds, int edits, int deletions) {
  if (edits == 0) return 0;
  return EndsWithInsertion(rounds, edits, deletions) ? rounds[edits - 1][deletions]
                                                     : rounds[edits - 1][deletions - 1] + 1;
}

Pairs TraceBack(const Rounds& rounds, int deletions) {
  Pairs pairs;
  for (int edits = static_cast<int>(rounds.size()) - 1; edits >= 0; --edits) {
    for (int x = rounds[edits][deletions] - 1; x >= StartOfRun(rounds, edits, deletions); --x) {
      pairs.emplace_back(x, x + edits - (2 * deletions));
    }
    if (!EndsWithInsertion(rounds, edits, deletions)) --deletions;
  }
  std::ranges::reverse(pairs);
  return pairs;
}

Pairs CommonSubsequence(absl::Span<const size_t> a, absl::Span<const size_t> b) {
  Rounds rounds;
  for (int edits = 0; edits <= kMaxEdits; ++edits) {
    rounds.emplace_back(edits + 1);
    for (int deletions = 0; deletions <= edits; ++deletions) {
      int x = StartOfRun(rounds, edits, deletions);
      int y = x + edits - (2 * deletions);
      for (; x < std::ssize(a) && y < std::ssize(b) && a[x] == b[y]; ++y) ++x;
      rounds[edits][deletions] = x;
      if (x == std::ssize(a) && y == std::ssize(b)) return TraceBack(rounds, deletions);
    }
  }
  return {};
}

}  // namespace

Pairs AlignSequences(absl::Span<const size_t> a, absl::Span<const size_t> b) {
  Pairs anchors = CommonSubsequence(a, b);
  anchors.emplace_back(a.size(), b.size());
  Pairs pairs;
  int x = 0;
  int y = 0;
  for (const auto& [next_x, next_y] : anchors) {
    while (x < next_x && y < next_y) pairs.emplace_back(x++, y++);
    pairs.emplace_back(next_x, next_y);
    x = next_x + 1;
    y = next_y + 1;
  }
  pairs.pop_back();
  return pairs;
}

}  // namespace preflight
