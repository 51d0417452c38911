#include "lib/memory/placement/attempt.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <random>

#include "lib/memory/placement/bundles.h"
#include "lib/memory/placement/search_state.h"

namespace preflight {
namespace {

using Open = SearchState::Open;
using Mode = SearchState::Mode;

constexpr int64_t kDeadEndsPerRestart = 100;
constexpr int64_t kWorkBetweenPolls = 200'000;
constexpr double kWeightGrowth = 1.005;  // For each dead end, so that the recent ones count most.
// Factors on an item's priority, for each of its ends: it leaves no sliver of the floor, or is level with the next.
constexpr double kFlushEnd = 5;
constexpr double kLevelTop = 20;

// Chooses the steps of one SearchState.
class Descent {
 public:
  Descent(const Model& model, int64_t capacity, Mode mode, int64_t most_work, absl::FunctionRef<bool()> should_stop)
      : shapes_(model.shapes),
        state_(model, capacity, mode),
        most_work_(most_work),
        should_stop_(should_stop),
        priorities_(shapes_.size()),
        weights_(model.sections, 1),
        counts_(model.sections + 1) {}

  // Each restart ranks the items anew, and keeps the weights of the sections.
  Verdict Run(std::mt19937_64& random, int64_t (*length_of_run)(uint64_t)) {
    Verdict verdict = Verdict::kUndecided;
    for (uint64_t run = 0; verdict == Verdict::kUndecided && !stopped_; ++run) {
      Rank(random);
      dead_ends_left_ = kDeadEndsPerRestart * length_of_run(run);
      Open open(shapes_.size());
      std::iota(open.begin(), open.end(), 0);
      state_.Unsort();
      verdict = Solve(std::move(open));
    }
    return verdict;
  }

  const SearchState& state() const { return state_; }
  int64_t work() const { return state_.work() + work_; }

 private:
  struct Range {
    int first = 0;
    int end = 0;
  };

  // No one ranking suits all problems.
  void Rank(std::mt19937_64& random) {
    const uint64_t kind = random() % 7;
    for (size_t i = 0; i < shapes_.size(); ++i) {
      const double sections = shapes_[i].end - shapes_[i].first;
      const auto steps = static_cast<double>(shapes_[i].steps);
      const auto size = static_cast<double>(shapes_[i].size);
      const double weight = kind < 2 ? sections : kind < 4 ? steps : kind < 6 ? size : sections * size;
      priorities_[i] = weight * (1 + (static_cast<double>(random()) * 0x1p-65));
    }
  }

  bool MayGoOn() {
    if (work() >= next_poll_) {
      next_poll_ = std::min(work() + kWorkBetweenPolls, most_work_);
      stopped_ = work() >= most_work_ || should_stop_();
    }
    return !stopped_ && dead_ends_left_ > 0;
  }

  // Leaves the state as it was, but for the offsets or the blame.
  Verdict Solve(Open open) {
    const size_t mark = state_.Mark();
    Verdict verdict = Verdict::kFits;
    while (!open.empty()) {
      if (!MayGoOn()) {
        verdict = Verdict::kUndecided;
        break;
      }
      if (const std::optional<int> section = state_.FindDeadEnd(open)) {
        CountDeadEnd(*section);
      } else if (const std::vector<Range> parts = IndependentParts(open); parts.size() == 1) {
        state_.Place(Choose(open, parts[0]), open);
        continue;
      } else if (const Verdict of_parts = SolveEach(open, parts); of_parts != Verdict::kCannotFit) {
        verdict = of_parts;
        break;
      }
      if (!state_.Backtrack(mark, open)) return Verdict::kCannotFit;
    }
    state_.Rewind(mark);
    return verdict;
  }

  void CountDeadEnd(int section) {
    constexpr double kRescaleAbove = 0x1p200;
    --dead_ends_left_;
    weights_[section] += increment_;
    increment_ *= kWeightGrowth;
    if (increment_ < kRescaleAbove) return;
    for (double& weight : weights_) weight = std::max(weight / kRescaleAbove, 1 / kRescaleAbove);
    increment_ /= kRescaleAbove;
  }

  // The stretches of time that no open item joins.
  std::vector<Range> IndependentParts(const Open& open) {
    Range all = {shapes_[open.front()].first, shapes_[open.front()].end};
    for (const int item : open) all = {std::min(all.first, shapes_[item].first), std::max(all.end, shapes_[item].end)};
    std::fill(counts_.begin() + all.first, counts_.begin() + all.end, 0);
    std::vector<int>& latest_end = counts_;
    for (const int item : open)
      latest_end[shapes_[item].first] = std::max(latest_end[shapes_[item].first], shapes_[item].end);
    std::vector<Range> parts;
    for (int section = all.first; section < all.end; ++section) {
      if (latest_end[section] == 0) continue;
      if (parts.empty() || parts.back().end <= section) parts.push_back({section, 0});
      parts.back().end = std::max(parts.back().end, latest_end[section]);
    }
    work_ += 8 * (std::ssize(open) + all.end - all.first);
    return parts;
  }

  // The part that has failed most goes first: if it fails again, the others need not be solved.
  Verdict SolveEach(const Open& open, const std::vector<Range>& parts) {
    std::vector<std::pair<double, Open>> queue;
    for (const Range part : parts) {
      std::fill(counts_.begin() + part.first, counts_.begin() + part.end, static_cast<int>(queue.size()));
      queue.emplace_back(*std::max_element(weights_.begin() + part.first, weights_.begin() + part.end), Open());
    }
    for (const int item : open) queue[counts_[shapes_[item].first]].second.push_back(item);
    std::ranges::stable_sort(queue, std::greater(), [](const auto& entry) { return entry.first; });
    for (auto& [weight, items] : queue) {
      if (const Verdict verdict = Solve(std::move(items)); verdict != Verdict::kFits) return verdict;
    }
    return Verdict::kFits;
  }

  // Of the sections at the lowest floor, the one with the fewest items to fill it, for how often it has failed.
  int TightestSection(absl::Span<const int> lowest, Range range) {
    std::fill(counts_.begin() + range.first, counts_.begin() + range.end + 1, 0);
    for (const int item : lowest) {
      if (state_.Waits(item)) continue;
      ++counts_[shapes_[item].first];
      --counts_[shapes_[item].end];
    }
    int best = range.first;
    double best_score = 0;
    for (int section = range.first, count = 0; section < range.end; ++section) {
      count += counts_[section];
      if (count == 0 || weights_[section] <= best_score * count) continue;
      best = section;
      best_score = weights_[section] / count;
    }
    return best;
  }

  int Choose(const Open& open, Range range) {
    const int64_t floor = state_.Low(open.front());
    const auto higher = std::ranges::find_if(open, [&](int item) { return state_.Low(item) > floor; });
    const absl::Span<const int> lowest(open.data(), higher - open.begin());
    const int section = TightestSection(lowest, range);
    int best = open.front();
    double best_score = 0;
    for (const int item : lowest) {
      const Shape& shape = shapes_[item];
      if (shape.pin) return item;
      if (state_.Waits(item) || section < shape.first || section >= shape.end) continue;
      double score = priorities_[item];
      for (const int beside : {shape.first - 1, shape.end}) {
        const int64_t next = beside < range.first || beside >= range.end ? -1 : state_.Floor(beside);
        if (next != floor) score *= kFlushEnd;
        if (next == AlignUp(floor + shape.size, shape.alignment)) score *= kLevelTop;
      }
      if (score > best_score) std::tie(best, best_score) = std::pair(item, score);
    }
    return best;
  }

  const std::vector<Shape>& shapes_;
  SearchState state_;
  const int64_t most_work_;
  const absl::FunctionRef<bool()> should_stop_;
  int64_t work_ = 0;
  int64_t next_poll_ = 0;
  int64_t dead_ends_left_ = 0;
  bool stopped_ = false;
  std::vector<double> priorities_;  // By item.
  std::vector<double> weights_;     // By section.
  double increment_ = 1;
  std::vector<int> counts_;  // By section, for whichever function runs.
};

// A proof has to finish within one run.
int64_t Doubling(uint64_t index) { return int64_t{1} << std::min<uint64_t>(index, 50); }

}  // namespace

Answer Attempt(const Model& model, int64_t capacity, uint64_t seed, int64_t most_work,
               absl::FunctionRef<bool()> should_stop) {
  std::mt19937_64 random(seed);  // Its output is fixed by the standard, which that of the distributions is not.
  Answer answer;
  std::vector<int> blamed;
  const auto search = [&](const Model& problem, Mode mode, int64_t work) {
    Descent descent(problem, capacity, mode, work - answer.work, should_stop);
    answer.verdict = descent.Run(random, mode == Mode::kProve || seed % 4 == 3 ? Doubling : Luby);
    answer.work += descent.work();
    answer.offsets = descent.state().offsets();
    blamed = descent.state().BlamedItems();
  };
  // A wrong bundle can leave no placement, so later attempts leave some out.
  const Bundles bundles(model, seed == 0 ? 0 : static_cast<double>(random() % 4) / 8, random);
  if (10 * bundles.model().shapes.size() <= 9 * model.shapes.size()) {
    search(bundles.model(), Mode::kFind, most_work / 4);
    if (answer.verdict == Verdict::kFits) return {Verdict::kFits, bundles.Unpack(answer.offsets), answer.work};
  }
  search(model, Mode::kFind, most_work);
  if (answer.verdict != Verdict::kCannotFit) return answer;
  // That is no proof yet. But the items that it blames are often few, and if they cannot fit then nor can all.
  search(model.Subset(blamed), Mode::kProve, most_work);
  if (answer.verdict == Verdict::kFits) search(model, Mode::kProve, most_work);
  return answer;
}

int64_t WorkOfOneDescent(const Model& model) {
  int64_t per_step = 0;
  for (const Shape& shape : model.shapes) per_step += 40 + shape.end - shape.first;
  return CheckedMultiply(per_step, std::ssize(model.shapes)).value_or(std::numeric_limits<int64_t>::max()) / 3;
}

int64_t Luby(uint64_t index) {
  uint64_t position = index + 1;
  while (!std::has_single_bit(position + 1)) position -= std::bit_floor(position) - 1;
  return static_cast<int64_t>((position + 1) / 2);
}

}  // namespace preflight
