#include "lib/memory/placement/interval_picker.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

namespace preflight {
namespace {

constexpr int kTaken = std::numeric_limits<int>::max();
constexpr int kAllNodes = -1;

}  // namespace

IntervalPicker::IntervalPicker(absl::Span<const Interval> intervals) {
  nodes_.reserve(intervals.size());
  for (const Interval interval : intervals)
    nodes_.push_back({interval, interval, interval, static_cast<int>(nodes_.size())});
  Build(0, static_cast<int>(nodes_.size()), true);
}

void IntervalPicker::Build(int from, int to, bool by_first) {
  if (from == to) return;
  const int middle = std::midpoint(from, to);
  std::nth_element(nodes_.begin() + from, nodes_.begin() + middle, nodes_.begin() + to,
                   [by_first](const Node& a, const Node& b) {
                     return by_first ? std::tie(a.own.first, a.own.end) < std::tie(b.own.first, b.own.end)
                                     : std::tie(a.own.end, a.own.first) < std::tie(b.own.end, b.own.first);
                   });
  Node& node = nodes_[middle];
  for (const auto& [child_from, child_to] : {std::pair(from, middle), std::pair(middle + 1, to)}) {
    if (child_from == child_to) continue;
    Build(child_from, child_to, !by_first);
    const Node& child = nodes_[std::midpoint(child_from, child_to)];
    node.hull = {std::min(node.hull.first, child.hull.first), std::max(node.hull.end, child.hull.end)};
    node.core = {std::max(node.core.first, child.core.first), std::min(node.core.end, child.core.end)};
  }
}

void IntervalPicker::Reset(absl::Span<const int> ranking) {
  std::vector<int> rank_of(nodes_.size(), kTaken);
  for (int rank = 0; rank < std::ssize(ranking); ++rank) rank_of[ranking[rank]] = rank;
  node_of_rank_.resize(ranking.size());
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    nodes_[i].rank = rank_of[nodes_[i].id];
    if (nodes_[i].rank != kTaken) node_of_rank_[nodes_[i].rank] = i;
  }
  Refresh(0, static_cast<int>(nodes_.size()), kAllNodes);
}

int IntervalPicker::BestRank(int from, int to) const {
  return from == to ? kTaken : nodes_[std::midpoint(from, to)].best_rank;
}

void IntervalPicker::Refresh(int from, int to, int changed) {
  if (from == to) return;
  const int middle = std::midpoint(from, to);
  if (changed < middle) Refresh(from, middle, changed);
  if (changed > middle || changed == kAllNodes) Refresh(middle + 1, to, changed);
  nodes_[middle].best_rank = std::min({nodes_[middle].rank, BestRank(from, middle), BestRank(middle + 1, to)});
}

void IntervalPicker::Search(int from, int to, Interval range, int& best) const {
  if (BestRank(from, to) >= best) return;
  const int middle = std::midpoint(from, to);
  const Node& node = nodes_[middle];
  const auto within = [range](Interval interval) { return interval.first >= range.first && interval.end <= range.end; };
  if (!within(node.core) || node.hull.first >= range.end || node.hull.end <= range.first) return;
  if (within(nodes_[node_of_rank_[node.best_rank]].own)) {
    best = node.best_rank;
    return;
  }
  if (within(node.own)) best = std::min(best, node.rank);
  const bool left_first = BestRank(from, middle) < BestRank(middle + 1, to);
  if (left_first) Search(from, middle, range, best);
  Search(middle + 1, to, range, best);
  if (!left_first) Search(from, middle, range, best);
}

int IntervalPicker::Take(Interval range) {
  int best = kTaken;
  Search(0, static_cast<int>(nodes_.size()), range, best);
  if (best == kTaken) return kNothing;
  Node& node = nodes_[node_of_rank_[best]];
  node.rank = kTaken;
  Refresh(0, static_cast<int>(nodes_.size()), node_of_rank_[best]);
  return node.id;
}

}  // namespace preflight
