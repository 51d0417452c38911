#include "lib/sharding/search/packing.h"

#include <cmath>
#include <tuple>

namespace preflight::sharding {
namespace {

struct Piece {
  int table;
  const Option* option;
  bool placed = false;
};

// What can be left unused, in time and in HBM.
struct Slack {
  double ms;
  double hbm;
};

class Packer {
 public:
  explicit Packer(Frame& frame) : frame_(frame), problem_(frame.problem), loads_(frame.loads) {
    for (int table = 0; table < std::ssize(frame.plan); ++table) {
      const Option& option = problem_.tables[table].options[frame.plan[table].option];
      if (option.span == 1) pieces_.insert(pieces_.end(), option.pieces, {table, &option});
      if (option.span == 1) coupled_ |= option.one_host || (problem_.ddr_is_shared && option.most.ddr > 0);
    }
    coupled_ |= !problem_.groups.empty();
    const double hbm = std::max(std::ranges::max(frame.hbm), 1.0);
    std::ranges::stable_sort(pieces_, std::greater(), [&](const Piece& piece) {
      return std::tuple(std::max(piece.option->ms / frame.ms, piece.option->most.hbm / hbm), piece.option->ms,
                        piece.option->most.hbm);
    });
    left_ = pieces_.size();
  }

  bool Pack() {
    Slack slack = {0, 0};
    for (int rank = 0; rank < problem_.ranks; ++rank) slack = {slack.ms + Free(rank).ms, slack.hbm + Free(rank).hbm};
    for (const Piece& piece : pieces_) slack = {slack.ms - piece.option->ms, slack.hbm - piece.option->most.hbm};
    if (!frame_.Spend(8 * std::ssize(pieces_)) || slack.ms < 0 || slack.hbm < 0) return false;
    // A rank that takes most of the slack seldom leads to a packing, so the first rounds allow each only a few shares.
    constexpr size_t kFewPieces = 12;
    for (const double shares : {1.5, 4.0, double{INFINITY}}) {
      shares_ = shares;
      if ((pieces_.size() > kFewPieces || std::isinf(shares)) && Open(0, slack)) return true;
    }
    return false;
  }

 private:
  Slack Free(int rank) const { return {frame_.ms - loads_.ms[rank], frame_.hbm[rank] - loads_.hbm[rank]}; }

  bool Fits(const Piece& piece, int rank) const {
    const Option& option = *piece.option;
    const int pool = problem_.PoolOf(rank);
    if (piece.placed || option.ms > Free(rank).ms || option.most.hbm > Free(rank).hbm) return false;
    if (option.most.ddr + loads_.ddr[pool] > problem_.ddr[pool]) return false;
    const Problem::Table& table = problem_.tables[piece.table];
    const Places& own = frame_.plan[piece.table].places;
    if (option.one_host && !own.empty() && own[0] / problem_.local != rank / problem_.local) return false;
    const auto is_elsewhere = [&](int other) {
      return !frame_.plan[other].places.empty() && frame_.plan[other].places[0] != rank;
    };
    return table.AllowsPlace(rank, 1) &&
           (table.group < 0 || std::ranges::none_of(problem_.groups[table.group], is_elsewhere));
  }

  bool RestAreAlike(int rank) const {
    const auto state = [&](int of) {
      return std::tuple(Free(of).ms, Free(of).hbm, problem_.ddr[problem_.PoolOf(of)] - loads_.ddr[problem_.PoolOf(of)]);
    };
    for (int other = rank + 1; other < problem_.ranks; ++other) {
      if (state(other) != state(rank)) return false;
    }
    return true;
  }

  bool Open(int rank, Slack slack) {
    if (left_ == 0) return true;
    if (rank == problem_.ranks || !frame_.Spend(std::ssize(pieces_) + problem_.ranks)) return false;
    // If no rank differs from this one, the largest piece may as well go here.
    if (!frame_.symmetric || coupled_ || !RestAreAlike(rank)) return Fill(rank, 0, slack);
    const size_t largest = std::ranges::find(pieces_, false, &Piece::placed) - pieces_.begin();
    return Fits(pieces_[largest], rank) && With(largest, rank, slack);
  }

  bool With(size_t index, int rank, Slack slack) {
    Piece& piece = pieces_[index];
    const double before = loads_.ms[rank];
    loads_.Add(*piece.option, rank, 1);
    frame_.plan[piece.table].places.push_back(rank);
    piece.placed = true;
    --left_;
    if (Fill(rank, index + 1, slack)) return true;
    ++left_;
    piece.placed = false;
    frame_.plan[piece.table].places.pop_back();
    loads_.Add(*piece.option, rank, -1);
    loads_.ms[rank] = before;
    return false;
  }

  bool AreTwins(const Piece& a, const Piece& b) const {
    const auto key = [](const Option& option) { return std::tuple(option.ms, option.most.hbm, option.most.ddr); };
    return a.table == b.table || (frame_.symmetric && !coupled_ && key(*a.option) == key(*b.option));
  }

  // Adds any of the pieces from `from` on, and then goes on to the next rank.
  bool Fill(int rank, size_t from, Slack slack) {
    if (!frame_.Spend(8 + std::ssize(pieces_))) return false;
    const double share = std::min(shares_ / (problem_.ranks - rank), 1.0);
    Slack reach = {0, 0};
    for (size_t i = from; i < pieces_.size(); ++i) {
      if (!pieces_[i].placed) reach = {reach.ms + pieces_[i].option->ms, reach.hbm + pieces_[i].option->most.hbm};
    }
    const Slack free = Free(rank);
    const auto can_fill = [&](Slack with) {
      return free.ms - with.ms <= slack.ms * share + (frame_.ms * kSameTime / 64) &&
             free.hbm - with.hbm <= slack.hbm * share;
    };
    const Piece* tried = nullptr;
    for (size_t i = from; i < pieces_.size() && can_fill(reach); ++i) {
      const Piece& piece = pieces_[i];
      if (piece.placed) continue;
      reach = {reach.ms - piece.option->ms, reach.hbm - piece.option->most.hbm};
      if (!Fits(piece, rank) || (tried != nullptr && AreTwins(*tried, piece))) continue;
      if (With(i, rank, slack)) return true;
      tried = &piece;
    }
    if (left_ == 0) return true;
    if (!can_fill({0, 0})) return false;
    // What still fits here may as well be here.
    if (!coupled_ && std::ranges::any_of(pieces_, [&](const Piece& piece) { return Fits(piece, rank); })) return false;
    return Open(rank + 1, {slack.ms - free.ms, slack.hbm - free.hbm});
  }

  Frame& frame_;
  const Problem& problem_;
  Loads& loads_;
  std::vector<Piece> pieces_;  // The largest first.
  size_t left_ = 0;
  bool coupled_ = false;  // Where one piece goes matters on other ranks too.
  double shares_ = 0;
};

}  // namespace

bool PackRanks(Frame& frame) { return Packer(frame).Pack(); }

}  // namespace preflight::sharding
