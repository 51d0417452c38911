#include "lib/memory/placement/search_state.h"

#include <algorithm>
#include <utility>

namespace preflight {
namespace {

// What a look at one item costs, where one at a section costs 1.
constexpr int64_t kWorkPerItem = 4;
// Items that wait for each other lift each other a little in every round, so that may take very long to settle.
constexpr int kMostLiftingRounds = 8;

int64_t RoundUp(int64_t offset, int64_t alignment) {
  const int64_t mask = alignment - 1;
  return (alignment & mask) == 0 ? (offset + mask) & ~mask : (offset + mask) / alignment * alignment;
}

}  // namespace

SearchState::SearchState(const Model& model, int64_t capacity, Mode mode)
    : model_(model),
      shapes_(model.shapes),
      capacity_(capacity),
      mode_(mode),
      items_(shapes_.size()),
      offsets_(shapes_.size()),
      blame_(shapes_.size(), kNoOffset),
      moved_(shapes_.size(), 1),
      loads_(model.sections),
      floors_(model.sections) {
  for (const Shape& shape : shapes_) {
    if (!shape.pin) continue;
    for (const Piece& piece : shape.pieces)
      obstacles_.push_back({piece.first, piece.end, *shape.pin + piece.from, *shape.pin + piece.to});
  }
  std::ranges::stable_sort(obstacles_, {}, &Piece::from);
  for (int item = 0; item < std::ssize(shapes_); ++item)
    items_[item].low = shapes_[item].pin ? *shapes_[item].pin : FirstFreeOffset(item, 0);
}

int64_t SearchState::Padded(int64_t bytes) const { return RoundUp(bytes, model_.grain); }

// Pieces that overhang are left out: they become obstacles.
inline std::optional<int64_t> SearchState::Clearance(int below, int above) const {
  const Shape& lower = shapes_[below];
  const Shape& upper = shapes_[above];
  if (!lower.Meets(upper)) return std::nullopt;
  if (lower.solid && upper.solid) return lower.size;
  std::optional<int64_t> clearance;
  for (const Piece& a : lower.pieces) {
    for (const Piece& b : upper.pieces) {
      if (a.Meets(b)) clearance = std::max(clearance.value_or(0), a.from == 0 ? a.to - b.from : 0);
    }
  }
  return clearance;
}

int64_t SearchState::FirstFreeOffset(int item, int64_t from) {
  const Shape& shape = shapes_[item];
  int64_t offset = RoundUp(from, shape.alignment);
  for (int64_t tried = kNoOffset; offset != tried && offset < capacity_;) {
    tried = offset;
    work_ += kWorkPerItem * std::ssize(obstacles_) * std::ssize(shape.pieces);
    for (const Piece& obstacle : obstacles_) {
      for (const Piece& piece : shape.pieces) {
        if (piece.Meets(obstacle) && offset + piece.from < obstacle.to && obstacle.from < offset + piece.to)
          offset = RoundUp(obstacle.to - piece.from, shape.alignment);
      }
    }
  }
  return std::min(offset, capacity_);
}

// One directly on top of the other, they take the same memory in either order.
bool SearchState::Swappable(int a, int b) const {
  const Shape& x = shapes_[a];
  const Shape& y = shapes_[b];
  return x.first == y.first && x.end == y.end && x.solid && y.solid && !x.pin && !y.pin && x.alignment == y.alignment &&
         (x.size == y.size || (x.size % x.alignment == 0 && y.size % y.alignment == 0));
}

void SearchState::Set(int item, ItemState state, Cause cause) {
  trail_.push_back({item, cause, items_[item]});
  items_[item] = state;
  moved_[item] = 1;
}

void SearchState::Undo(const Change& change) {
  items_[change.item] = change.before;
  moved_[change.item] = 1;
  if (change.cause == Cause::kPostponed) postponing_.pop_back();
  if (change.cause != Cause::kPlaced || shapes_[change.item].pin) return;
  for (const Piece& piece : shapes_[change.item].pieces) {
    if (piece.from > 0) obstacles_.pop_back();
  }
}

// A step moves few items, so those are sorted alone and merged into the rest.
void SearchState::Sort(Open& open) {
  scratch_.clear();
  size_t kept = 0;
  for (const int item : open) {
    if (std::exchange(moved_[item], 0) != 0) {
      scratch_.push_back(item);
    } else {
      open[kept++] = item;
    }
  }
  std::ranges::sort(scratch_, {}, [this](int item) { return std::pair(Low(item), item); });
  work_ += kWorkPerItem * (std::ssize(open) + (8 * std::ssize(scratch_)));
  for (size_t out = open.size(); !scratch_.empty();) {
    if (kept > 0 && Low(open[kept - 1]) > Low(scratch_.back())) {
      open[--out] = open[--kept];
    } else {
      open[--out] = scratch_.back();
      scratch_.pop_back();
    }
  }
}

void SearchState::Place(int item, Open& open) {
  const int64_t offset = offsets_[item] = Low(item);
  Set(item, items_[item], Cause::kPlaced);
  std::erase(open, item);
  for (const Piece& piece : shapes_[item].pieces) {
    if (piece.from > 0 && !shapes_[item].pin)
      obstacles_.push_back({piece.first, piece.end, offset + piece.from, offset + piece.to});
  }
  work_ += kWorkPerItem * std::ssize(open);
  for (const int other : open) {
    const std::optional<int64_t> clearance = Clearance(item, other);
    if (!clearance || shapes_[other].pin) continue;
    const ItemState before = items_[other];
    const int64_t resting = RoundUp(offset + *clearance, shapes_[other].alignment);
    ItemState after = {.low = std::max(before.low, resting), .waits = before.waits && resting < before.low};
    // Directly on top of this one, it would fail as it did directly beneath.
    if (before.refused == offset && Swappable(item, other))
      after = {.low = std::max(before.low, resting + 1), .refused = resting, .waits = true};
    if (after.low > before.low || model_.interlocks) after.low = FirstFreeOffset(other, after.low);
    if (after.low > before.low || before.waits || before.refused != kNoOffset) Set(other, after, Cause::kPushedUp);
  }
}

void SearchState::Postpone(int item, const Open& open) {
  const int64_t offset = Low(item);
  std::vector<Blame>& reasons = postponing_.emplace_back();
  for (const int other : open) {
    if (blame_[other] != kNoOffset) reasons.push_back({other, blame_[other]});
  }
  // Items that interlock can rest on each other in a ring, so to miss nothing they have to try every offset.
  const bool waits = mode_ == Mode::kFind || !model_.interlocks;
  const ItemState postponed = {FirstFreeOffset(item, offset + 1), waits ? offset : kNoOffset, waits};
  Set(item, postponed, Cause::kPostponed);
  for (const int other : open) {
    if (Low(other) == offset && shapes_[other].size == shapes_[item].size && Swappable(item, other))
      Set(other, postponed, Cause::kTwinPostponed);
  }
}

std::optional<int> SearchState::FindDeadEnd(Open& open) {
  Sort(open);
  const std::optional<int> section = LiftWaitingItems(open);
  return section ? section : FindOverflow(open);
}

// Nothing if no open item can get into the place that the item has refused: it could then be moved down there.
std::optional<int64_t> SearchState::LowestSupport(int item, const Open& open) {
  const int64_t refused = items_[item].refused;
  bool place_is_wanted = refused == kNoOffset;
  int64_t support = capacity_;
  for (const int other : open) {
    if (Low(other) >= support) break;
    work_ += kWorkPerItem;
    const std::optional<int64_t> clearance = Clearance(other, item);
    if (!clearance || other == item) continue;
    support = std::min(support, Low(other) + *clearance);
    place_is_wanted |= Low(other) < refused + shapes_[item].size;
  }
  return place_is_wanted ? std::optional(support) : std::nullopt;
}

std::optional<int> SearchState::LiftWaitingItems(Open& open) {
  for (int round = 0; round < kMostLiftingRounds; ++round) {
    lifts_.clear();
    for (const int item : open) {
      if (!Waits(item)) continue;
      const std::optional<int64_t> support = LowestSupport(item, open);
      if (!support) {
        std::ranges::fill(blame_, kNoOffset);
        AddBlame(item, items_[item].refused + 1);
        BlameNeighbours(item, open, items_[item].refused + shapes_[item].size, false);
        return shapes_[item].first;
      }
      if (*support > Low(item)) lifts_.push_back({item, *support});
    }
    if (lifts_.empty()) break;
    for (const auto [item, low] : lifts_)
      Set(item, {FirstFreeOffset(item, low), items_[item].refused, true}, Cause::kNoSupport);
    Sort(open);
  }
  if (!Waits(open.front())) return std::nullopt;

  // Whatever an item waits for rests in the end on one that does not wait.
  const auto ground = std::ranges::find_if_not(open, [this](int item) { return Waits(item); });
  if (ground == open.end()) {
    std::ranges::fill(blame_, kNoOffset);
    for (const int item : open) AddBlame(item, Low(item));
    return shapes_[open.front()].first;
  }
  for (auto item = open.begin(); item != ground; ++item)
    Set(*item, {FirstFreeOffset(*item, Low(*ground) + 1), items_[*item].refused, true}, Cause::kNoSupport);
  Sort(open);
  return std::nullopt;
}

// In each section, the items that start at or above any offset have to fit between that offset and the capacity.
std::optional<int> SearchState::FindOverflow(const Open& open) {
  int first = model_.sections;
  int end = 0;
  for (const int item : open) {
    first = std::min(first, shapes_[item].first);
    end = std::max(end, shapes_[item].end);
  }
  std::fill(loads_.begin() + first, loads_.begin() + end, 0);
  std::fill(floors_.begin() + first, floors_.begin() + end, kNoOffset);
  work_ += (end - first) + (4 * kWorkPerItem * std::ssize(open));

  int64_t* const loads = loads_.data();
  int64_t* const floors = floors_.data();
  const int64_t ceiling = Padded(capacity_);
  for (auto item = open.rbegin(); item != open.rend(); ++item) {
    const Shape& shape = shapes_[*item];
    const int64_t low = Low(*item);
    if (low + shape.size > capacity_) {
      std::ranges::fill(blame_, kNoOffset);
      AddBlame(*item, capacity_ - shape.size + 1);
      return shape.first;
    }
    for (const auto [from_section, to_section, from, to] : shape.pieces) {
      const int64_t bytes = Padded(to - from);
      int64_t signs = 0;  // With no branch in it, the loop is vectorised.
      for (int section = from_section; section < to_section; ++section) {
        loads[section] += bytes;
        floors[section] = low;
        signs |= ceiling - low - loads[section];
      }
      work_ += to_section - from_section;
      if (signs >= 0) continue;
      const int section = static_cast<int>(std::max_element(loads + from_section, loads + to_section) - loads);
      BlameOverflow(section, low, open);
      return section;
    }
  }
  return std::nullopt;
}

void SearchState::AddBlame(int item, int64_t low) {
  blame_[item] = std::max(blame_[item], std::clamp<int64_t>(low, 0, Low(item)));
}

// Blames the items that meet `item` for starting, or else for ending, no lower than `low`.
void SearchState::BlameNeighbours(int item, const Open& open, int64_t low, bool for_their_tops) {
  work_ += kWorkPerItem * std::ssize(open);
  for (const int other : open) {
    const std::optional<int64_t> clearance = Clearance(other, item);
    if (!clearance || other == item) continue;
    if (const int64_t own = for_their_tops ? low - *clearance : low; own > 0) AddBlame(other, own);
  }
}

// The items are blamed only for being too high to fit, which may have been so for many steps.
void SearchState::BlameOverflow(int section, int64_t low, const Open& open) {
  std::ranges::fill(blame_, kNoOffset);
  scratch_.clear();
  int64_t room = Padded(capacity_);
  for (const int item : open) {
    if (Low(item) < low) continue;
    for (const Piece& piece : shapes_[item].pieces) {
      if (section < piece.first || section >= piece.end) continue;
      scratch_.push_back(item);
      room = std::max<int64_t>(room - Padded(piece.to - piece.from), -1);
    }
  }
  for (const int item : scratch_) AddBlame(item, room + 1);
}

bool SearchState::Backtrack(size_t mark, Open& open) {
  bool step_is_blamed = mode_ == Mode::kProve;
  while (trail_.size() > mark) {
    const Change change = trail_.back();
    trail_.pop_back();
    work_ += 4 * kWorkPerItem;
    const int item = change.item;
    const int64_t blamed_low = blame_[item];
    const bool is_blamed = blamed_low > change.before.low;
    if (is_blamed) blame_[item] = change.before.low;
    step_is_blamed |= is_blamed && change.cause != Cause::kNoSupport;
    if (change.cause == Cause::kPostponed && step_is_blamed) {
      for (const auto [other, low] : postponing_.back()) AddBlame(other, low);
    }
    Undo(change);

    if (change.cause == Cause::kNoSupport && is_blamed) {
      if (change.before.refused != kNoOffset) blame_[item] = change.before.refused + 1;
      BlameNeighbours(item, open, blamed_low, true);
    }
    if (change.cause == Cause::kPlaced) {
      open.push_back(item);
      if (step_is_blamed) AddBlame(item, Low(item));
      if (step_is_blamed && !shapes_[item].pin) {
        Postpone(item, open);
        return true;
      }
    }
    if (change.cause == Cause::kPlaced || change.cause == Cause::kPostponed) step_is_blamed = mode_ == Mode::kProve;
  }
  return false;
}

void SearchState::Rewind(size_t mark) {
  for (; trail_.size() > mark; trail_.pop_back()) Undo(trail_.back());
}

std::vector<int> SearchState::BlamedItems() const {
  std::vector<int> blamed;
  for (int item = 0; item < std::ssize(blame_); ++item) {
    if (blame_[item] != kNoOffset || shapes_[item].pin) blamed.push_back(item);
  }
  return blamed;
}

}  // namespace preflight
