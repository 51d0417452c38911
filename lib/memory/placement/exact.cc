#include "lib/memory/placement/exact.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <numeric>
#include <thread>

namespace preflight {
namespace {

// A search remembers a change for each pair of items that meet, and recurses for each item, at worst.
constexpr int64_t kMostOverlaps = 4'000'000;
constexpr size_t kMostItems = 10'000;

constexpr int64_t kDescentsPerAttempt = 16;
constexpr int64_t kLeastWorkPerAttempt = 4'000'000;
constexpr size_t kMostItemsForOneThread = 12;  // Starting a thread would take longer than the search.

}  // namespace

ExactSearch::ExactSearch(absl::Span<const Item> items, int threads, absl::FunctionRef<bool()> should_stop)
    : items_(items), threads_(threads), should_stop_(should_stop) {
  // This order makes the search the same in whatever order the items come.
  std::vector<int> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return std::tie(items[i].lower, items[i].upper, items[i].size); });
  int64_t end = 0;
  for (const int item : order) {
    if (parts_.empty() || items[item].lower >= end) parts_.emplace_back();
    parts_.back().items.push_back(item);
    end = std::max(end, items[item].upper);
  }
}

int64_t ExactSearch::TopOf(const Part& part, const Placement& placement) const {
  int64_t top = 0;
  for (const int item : part.items) top = std::max(top, placement.offsets[item] + items_[item].size);
  return top;
}

const Model& ExactSearch::ModelOf(Part& part) const {
  if (part.model) return *part.model;
  std::vector<Item> items;
  items.reserve(part.items.size());
  for (const int item : part.items) items.push_back(items_[item]);
  return part.model.emplace(items);
}

std::optional<int64_t> ExactSearch::LeastWork(int64_t capacity, const Placement& placement) {
  if (placement.arena > kLargestCapacity) return std::nullopt;
  int64_t work = 0;
  for (Part& part : parts_) {
    if (TopOf(part, placement) <= capacity) continue;
    if (part.items.size() > kMostItems || ModelOf(part).overlaps > kMostOverlaps) return std::nullopt;
    work += WorkOfOneDescent(ModelOf(part));
  }
  return work;
}

Verdict ExactSearch::Fit(int64_t capacity, int64_t& work, Placement& placement) {
  Verdict verdict = Verdict::kFits;
  int64_t arena = 0;
  for (Part& part : parts_) {
    if (verdict == Verdict::kFits && TopOf(part, placement) > capacity) {
      const Answer answer = Race(part, capacity, work);
      verdict = answer.verdict;
      work -= answer.work;
      for (size_t i = 0; verdict == Verdict::kFits && i < part.items.size(); ++i)
        placement.offsets[part.items[i]] = answer.offsets[i];
    }
    arena = std::max(arena, TopOf(part, placement));
  }
  placement.arena = arena;
  return verdict;
}

Answer ExactSearch::Race(Part& part, int64_t capacity, int64_t most_work) const {
  const Model& model = ModelOf(part);
  const int64_t unit = std::max(kDescentsPerAttempt * WorkOfOneDescent(model), kLeastWorkPerAttempt);
  std::mutex mutex;
  uint64_t next = part.attempts;
  int64_t granted = 0;
  std::atomic<uint64_t> winner = std::numeric_limits<uint64_t>::max();
  Answer best = {.work = most_work};

  const auto run_attempts = [&] {
    std::unique_lock lock(mutex);
    while (next < winner && granted < most_work && !should_stop_()) {
      const uint64_t number = next++;
      const int64_t before = granted;
      const int64_t own = std::min(CheckedMultiply(unit, Luby(number)).value_or(most_work), most_work - granted);
      granted += own;
      lock.unlock();
      Answer answer = Attempt(model, capacity, number, own, [&] { return winner < number || should_stop_(); });
      lock.lock();
      if (answer.verdict == Verdict::kUndecided || winner < number) continue;
      winner = number;
      best = std::move(answer);
      best.work += before;
    }
  };
  {
    const int64_t useful = part.items.size() <= kMostItemsForOneThread ? 1 : (most_work / unit) + 1;
    std::vector<std::jthread> others;
    for (int i = 1; i < std::min<int64_t>(threads_, useful); ++i) others.emplace_back(run_attempts);
    run_attempts();
  }
  part.attempts = best.verdict == Verdict::kUndecided ? next : winner + 1;
  return best;
}

}  // namespace preflight
