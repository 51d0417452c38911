#ifndef LIB_SHARDING_SEARCH_PROBLEM_H_
#define LIB_SHARDING_SEARCH_PROBLEM_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace preflight::sharding {

// Sharding as the search sees it: each table takes one option, and each piece of that a place.
// Bytes are doubles, which hold any amount that fits exactly.

// Times that differ by less than this share are equal.
inline constexpr double kSameTime = 1e-10;

struct Bytes {
  double hbm = 0;
  double ddr = 0;
};

struct Option {
  // What each of `ranks` ranks in a row holds.
  struct Block {
    int ranks = 1;
    Bytes bytes;
  };

  int pieces = 1;         // They are all alike.
  int span = 1;           // The ranks that one piece covers: 1, a host's, or all. Its place is the first of them.
  bool one_host = false;  // All pieces lie on one host.
  double ms = 0;          // What a piece adds to each of its ranks.
  absl::InlinedVector<Block, 3> blocks;
  Bytes most;              // On one rank, of one piece.
  Bytes total;             // Of all pieces.
  double state_bytes = 0;  // What moving one piece takes.

  double total_ms() const { return ms * span * pieces; }
};

using Places = absl::InlinedVector<int, 2>;

struct Choice {
  int option = -1;  // -1 for a table that has none yet.
  Places places;    // For each piece.
};
using Plan = std::vector<Choice>;

struct Problem {
  struct Table {
    bool AllowsPlace(int place, int span) const {
      if (ranks.empty()) return true;
      return std::ranges::lower_bound(ranks, place + span) - std::ranges::lower_bound(ranks, place) == span;
    }

    std::vector<Option> options;
    std::vector<int> ranks;  // That it may use, ascending and without repeats. Empty: all.
    int group = -1;          // The tables of a group have options of one piece on one rank, and share that rank.
    Choice old;              // Where it is now. An option that matches none is the number of options.
  };

  int PoolOf(int rank) const { return ddr_is_shared ? rank / local : rank; }

  int ranks = 1;
  int local = 1;
  bool ddr_is_shared = false;
  std::vector<double> hbm;  // The room of each rank.
  std::vector<double> ddr;  // The room of each pool.
  std::vector<Table> tables;
  std::vector<std::vector<int>> groups;
};

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_SEARCH_PROBLEM_H_
