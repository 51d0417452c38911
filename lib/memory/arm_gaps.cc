#include "lib/memory/arm_gaps.h"

#include <algorithm>

namespace preflight {
namespace {

class GapFinder {
 public:
  GapFinder(const ProgramIndex& index, const Timeline& timeline, absl::Span<const int64_t> uses)
      : index_(index), timeline_(timeline), uses_(uses) {}

  // The buffer has no content when `within` starts, and is first used there at `step`.
  void AfterBirth(int64_t step, OpId within) {
    ForEachArmAround(step, within, [&](OpId branch, Timeline::Steps arm) {
      if (step == timeline_.OfOp(branch).first || arm.first <= step || arm.first > uses_.back()) return;
      const int64_t next = *std::ranges::lower_bound(uses_, arm.first);
      // At its last step, an arm may copy into a result.
      gaps_.push_back({arm.first, std::min(next, arm.last)});
      if (next < arm.last) AfterBirth(next, branch);
    });
  }

  // The buffer is not needed when `within` ends, and is last used there at `step`.
  void BeforeDeath(int64_t step, OpId within) {
    ForEachArmAround(step, within, [&](OpId branch, Timeline::Steps arm) {
      if (step == timeline_.OfOp(branch).last || arm.last >= step || arm.last < uses_.front()) return;
      const int64_t previous = *(std::ranges::upper_bound(uses_, arm.last) - 1);
      gaps_.push_back({std::max(previous + 1, arm.first), arm.last + 1});
      if (previous >= arm.first) BeforeDeath(previous, branch);
    });
  }

  std::vector<Lifetime> Joined() {
    std::ranges::sort(gaps_, {}, &Lifetime::lower);
    std::vector<Lifetime> joined;
    for (const Lifetime gap : gaps_) {
      if (gap.lower >= gap.upper) continue;
      if (joined.empty() || joined.back().upper < gap.lower) joined.push_back(gap);
      joined.back().upper = std::max(joined.back().upper, gap.upper);
    }
    return joined;
  }

 private:
  // Each arm of each branch that `step` belongs to, up to but without the op `within`.
  void ForEachArmAround(int64_t step, OpId within, absl::FunctionRef<void(OpId, Timeline::Steps)> visit) const {
    for (OpId op = timeline_.OpAt(step); op != within; op = index_.blocks()[index_.ops()[op].block].owner) {
      if (index_.ops()[op].op->control() != Op::BRANCH) continue;
      for (const BlockId arm : index_.ops()[op].blocks) visit(op, timeline_.OfBlock(arm));
    }
  }

  const ProgramIndex& index_;
  const Timeline& timeline_;
  absl::Span<const int64_t> uses_;
  std::vector<Lifetime> gaps_;
};

}  // namespace

std::vector<Lifetime> FindArmGaps(const ProgramIndex& index, const Timeline& timeline, absl::Span<const int64_t> uses) {
  GapFinder finder(index, timeline, uses);
  finder.AfterBirth(uses.front(), kNone);
  finder.BeforeDeath(uses.back(), kNone);
  return finder.Joined();
}

}  // namespace preflight
