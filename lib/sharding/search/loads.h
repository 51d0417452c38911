#ifndef LIB_SHARDING_SEARCH_LOADS_H_
#define LIB_SHARDING_SEARCH_LOADS_H_

#include <vector>

#include "lib/sharding/search/problem.h"

namespace preflight::sharding {

// Calls `visit(rank, bytes)` for each rank of one piece.
template <typename Visit>
void ForEachRank(const Option& option, int place, const Visit& visit) {
  for (const Option::Block& block : option.blocks) {
    for (const int end = place + block.ranks; place < end; ++place) visit(place, block.bytes);
  }
}

// What the ranks carry.
struct Loads {
  explicit Loads(const Problem& of) : problem(&of), ms(of.ranks), hbm(of.ranks), ddr(of.ddr.size()) {}

  Loads(const Problem& of, const Plan& plan) : Loads(of) {
    for (size_t table = 0; table < plan.size(); ++table) {
      for (const int place : plan[table].places) Add(of.tables[table].options[plan[table].option], place, 1);
    }
  }

  // A sign of -1 takes the piece away.
  void Add(const Option& option, int place, double sign) {
    ForEachRank(option, place, [&](int rank, Bytes bytes) {
      ms[rank] += sign * option.ms;
      hbm[rank] += sign * bytes.hbm;
      if (bytes.ddr > 0) ddr[problem->PoolOf(rank)] += sign * bytes.ddr;
    });
  }

  double MaxMs() const { return std::ranges::max(ms); }

  bool Fit() const {
    return std::ranges::equal(hbm, problem->hbm, std::less_equal()) &&
           std::ranges::equal(ddr, problem->ddr, std::less_equal());
  }

  // The largest share of its HBM that a rank uses.
  double Fullness() const {
    double fullness = 0;
    for (int rank = 0; rank < problem->ranks; ++rank)
      fullness = std::max(fullness, hbm[rank] / std::max(problem->hbm[rank], 1.0));
    return fullness;
  }

  const Problem* problem;
  std::vector<double> ms;
  std::vector<double> hbm;
  std::vector<double> ddr;  // By pool.
};

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_SEARCH_LOADS_H_
