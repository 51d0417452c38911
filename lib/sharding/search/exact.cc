#include "lib/sharding/search/exact.h"

#include <cmath>
#include <numeric>

#include "lib/sharding/search/packing.h"

namespace preflight::sharding {
namespace {

// The search recurses for each piece and each rank.
constexpr int kMostDepth = 2000;

struct Sums {
  double ms;
  double hbm;
  double ddr;

  Sums Plus(const Sums& more) const { return {ms + more.ms, hbm + more.hbm, ddr + more.ddr}; }
};

// First the options, then the pieces that cover hosts, then those of one rank: each stage can then tell which of its
// places are alike, since no later one cares.
class Search {
 public:
  explicit Search(Frame& frame)
      : frame_(frame), problem_(frame.problem), order_(problem_.tables.size()), rest_(order_.size() + 1) {
    std::vector<Sums> least;
    for (const Problem::Table& table : problem_.tables) {
      Sums& own = least.emplace_back(Sums{INFINITY, INFINITY, INFINITY});
      for (const Option& option : table.options) {
        if (option.ms <= frame.ms)
          own = {std::min(own.ms, option.total_ms()), std::min(own.hbm, option.total.hbm),
                 std::min(own.ddr, option.total.ddr)};
      }
    }
    room_ = {frame.ms * problem_.ranks, std::accumulate(frame.hbm.begin(), frame.hbm.end(), 0.0),
             std::accumulate(problem_.ddr.begin(), problem_.ddr.end(), 0.0)};
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(), [&](int table) {
      return std::max(least[table].ms / room_.ms, least[table].hbm / (room_.hbm + 1));
    });
    for (size_t i = order_.size(); i-- > 0;) rest_[i] = rest_[i + 1].Plus(least[order_[i]]);
  }

  bool ChooseOptions(size_t depth = 0, Sums used = {0, 0, 0}) {
    if (!frame_.Spend(16)) return false;
    const Sums all = used.Plus(rest_[depth]);
    if (all.ms > room_.ms || all.hbm > room_.hbm || all.ddr > room_.ddr || !PiecesHaveRoom(depth)) return false;
    if (depth == order_.size()) return PlaceOnHosts(0);
    const int table = order_[depth];
    const std::vector<Option>& options = problem_.tables[table].options;
    for (int i = 0; i < std::ssize(options); ++i) {
      const Option& option = options[i];
      if (option.ms > frame_.ms) continue;
      frame_.plan[table] = {i};
      const auto go_on = [&] {
        return ChooseOptions(depth + 1, used.Plus({option.total_ms(), option.total.hbm, option.total.ddr}));
      };
      if (CoversAll(option) ? With(table, 0, option.pieces, go_on) : go_on()) return true;
    }
    return false;
  }

 private:
  bool CoversAll(const Option& option) const { return option.span > 1 && option.span == problem_.ranks; }
  const Option& OptionOf(int table) const { return problem_.tables[table].options[frame_.plan[table].option]; }

  // Each piece still fits on top of what covers all ranks.
  bool PiecesHaveRoom(size_t depth) {
    frame_.Spend(depth + problem_.ranks);
    double hbm = 0;
    for (int rank = 0; rank < problem_.ranks; ++rank) hbm = std::max(hbm, frame_.hbm[rank] - frame_.loads.hbm[rank]);
    return std::all_of(order_.begin(), order_.begin() + depth, [&](int table) {
      const Option& option = OptionOf(table);
      return CoversAll(option) || (option.ms + frame_.loads.ms[0] <= frame_.ms && option.most.hbm <= hbm);
    });
  }

  template <typename GoOn>
  bool With(int table, int place, int pieces, const GoOn& go_on) {
    const Option& option = OptionOf(table);
    Loads& loads = frame_.loads;
    const absl::InlinedVector<double, 16> before(loads.ms.begin() + place, loads.ms.begin() + place + option.span);
    loads.Add(option, place, pieces);
    Places& places = frame_.plan[table].places;
    places.insert(places.end(), pieces, place);
    bool fits = frame_.Spend(int64_t{4} * option.span);
    for (int rank = place; rank < place + option.span; ++rank) {
      const int pool = problem_.PoolOf(rank);
      fits = fits && loads.ms[rank] <= frame_.ms && loads.hbm[rank] <= frame_.hbm[rank] &&
             loads.ddr[pool] <= problem_.ddr[pool];
    }
    if (fits && go_on()) return true;
    places.resize(places.size() - pieces);
    loads.Add(option, place, -pieces);
    std::ranges::copy(before, loads.ms.begin() + place);
    return false;
  }

  bool IsLikeHostBefore(int place) const {
    const auto state = [&](int rank) {
      const int pool = problem_.PoolOf(rank);
      return std::tuple(frame_.loads.ms[rank], frame_.hbm[rank] - frame_.loads.hbm[rank],
                        problem_.ddr[pool] - frame_.loads.ddr[pool]);
    };
    for (int rank = place; rank < place + problem_.local; ++rank) {
      if (state(rank) != state(rank - problem_.local)) return false;
    }
    return true;
  }

  bool PlaceOnHosts(size_t depth) {
    const auto is_open = [&](int table) {
      return OptionOf(table).span > 1 && std::ssize(frame_.plan[table].places) < OptionOf(table).pieces;
    };
    while (depth < order_.size() && !is_open(order_[depth])) ++depth;
    if (depth == order_.size()) return PackRanks(frame_);
    const int table = order_[depth];
    const int first = frame_.plan[table].places.empty() ? 0 : frame_.plan[table].places.back();
    for (int place = first; place < problem_.ranks; place += problem_.local) {
      if (!problem_.tables[table].AllowsPlace(place, problem_.local)) continue;
      if (place > first && frame_.symmetric && IsLikeHostBefore(place)) continue;
      if (With(table, place, 1, [&] { return PlaceOnHosts(depth); })) return true;
    }
    return false;
  }

  Frame& frame_;
  const Problem& problem_;
  std::vector<int> order_;
  std::vector<Sums> rest_;  // The least that the tables from each depth on take.
  Sums room_;
};

}  // namespace

Decision Decide(const Problem& problem, double ms, double fullness, const Budget& budget, int64_t& work) {
  int64_t depth = problem.ranks;
  for (const Problem::Table& table : problem.tables)
    depth += std::ranges::max(table.options, {}, &Option::pieces).pieces;
  if (depth > kMostDepth) return {};
  const bool symmetric =
      std::ranges::all_of(problem.tables, [](const Problem::Table& table) { return table.ranks.empty(); });
  Frame frame = {problem, budget, ms, problem.hbm, symmetric, Plan(problem.tables.size()), Loads(problem), work};
  for (double& room : frame.hbm) room = std::floor(room * fullness);
  const bool found = Search(frame).ChooseOptions();
  work = frame.work;
  return found ? Decision{frame.plan} : Decision{.proved_none = !frame.ran_out};
}

}  // namespace preflight::sharding
