#ifndef LIB_MEMORY_PLACEMENT_SEARCH_STATE_H_
#define LIB_MEMORY_PLACEMENT_SEARCH_STATE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "lib/memory/placement/model.h"

namespace preflight {

// A partial placement that grows from the bottom up, and can be taken back.
//
// Any placement can be let fall until each item rests on another or on zero, so only such placements are looked for.
// Each open item has a lowest offset that is left to it. One of the lowest is either placed there or, when that has
// failed, postponed: it then waits for an item to be placed that it can rest on.
//
// A dead end is blamed on some items, each for being at or above some offset. Taking back a step turns that into blame
// on the state before it, and a step that has no part in the blame is not worth trying the other way. The blame leaves
// out that a waiting item might rest on an item that was placed earlier, so such a jump can, rarely, miss a placement.
class SearchState {
 public:
  enum class Mode : uint8_t {
    kFind,   // Jumps back over steps that are not to blame.
    kProve,  // Misses nothing.
  };
  // The items of one independent part that are not placed yet.
  using Open = std::vector<int>;

  SearchState(const Model& model, int64_t capacity, Mode mode);

  int64_t Low(int item) const { return items_[item].low; }
  bool Waits(int item) const { return items_[item].waits; }
  const std::vector<int64_t>& offsets() const { return offsets_; }
  // Roughly, the machine instructions spent so far.
  int64_t work() const { return work_; }

  // For a new list of open items, which is in no order.
  void Unsort() { moved_.assign(moved_.size(), 1); }
  // Draws the conclusions of the last step, and sorts `open` by lowest offset. Then its first item does not wait.
  // At a dead end, returns the section at which it shows.
  std::optional<int> FindDeadEnd(Open& open);
  // After that has found none: the lowest offset of any open item in a section that `open` spans, or -1.
  int64_t Floor(int section) const { return floors_[section]; }

  // `item` has the lowest offset of all in `open`, and does not wait.
  void Place(int item, Open& open);

  size_t Mark() const { return trail_.size(); }
  // Goes back from a dead end to the last placement since `mark` that may be to blame, and postpones its item.
  // False if there is none; the state is then that at `mark`, and has the blame.
  bool Backtrack(size_t mark, Open& open);
  // Goes back to `mark`, but keeps `offsets()`.
  void Rewind(size_t mark);
  std::vector<int> BlamedItems() const;

 private:
  static constexpr int64_t kNoOffset = -1;

  struct ItemState {
    int64_t low = 0;
    int64_t refused = kNoOffset;  // An offset that is still free for the item, and at which it is known to fail.
    bool waits = false;
  };

  enum class Cause : uint8_t { kPlaced, kPushedUp, kPostponed, kTwinPostponed, kNoSupport };

  struct Change {
    int item;
    Cause cause;
    ItemState before;
  };

  struct Blame {
    int item;
    int64_t low;
  };

  // The least distance from the offset of `below` up to that of `above`. Nothing if they never meet.
  std::optional<int64_t> Clearance(int below, int above) const;
  int64_t FirstFreeOffset(int item, int64_t from);
  bool Swappable(int a, int b) const;

  void Set(int item, ItemState state, Cause cause);
  void Undo(const Change& change);
  void Sort(Open& open);
  void Postpone(int item, const Open& open);

  std::optional<int> LiftWaitingItems(Open& open);
  std::optional<int64_t> LowestSupport(int item, const Open& open);
  std::optional<int> FindOverflow(const Open& open);

  void AddBlame(int item, int64_t low);
  void BlameNeighbours(int item, const Open& open, int64_t low, bool for_their_tops);
  void BlameOverflow(int section, int64_t low, const Open& open);
  int64_t Padded(int64_t bytes) const;

  const Model& model_;
  const std::vector<Shape>& shapes_;
  const int64_t capacity_;
  const Mode mode_;
  int64_t work_ = 0;

  std::vector<ItemState> items_;
  std::vector<int64_t> offsets_;
  std::vector<Piece> obstacles_;  // At their addresses: what open items can lie under as well as over.
  std::vector<Change> trail_;

  std::vector<int64_t> blame_;                  // For each item, an offset or kNoOffset.
  std::vector<std::vector<Blame>> postponing_;  // For each postponement on the trail, why the placement failed.

  std::vector<char> moved_;  // Since the item was last sorted.
  std::vector<int64_t> loads_;
  std::vector<int64_t> floors_;
  std::vector<int> scratch_;
  std::vector<Blame> lifts_;
};

}  // namespace preflight

#endif  // LIB_MEMORY_PLACEMENT_SEARCH_STATE_H_
