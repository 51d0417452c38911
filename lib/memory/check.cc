#include "lib/memory/check.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "absl/container/btree_map.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight {
namespace {

// A buffer takes or gives up the bytes [from, to).
struct Event {
  int64_t step;
  bool takes;
  int64_t from;
  int64_t to;
  const Buffer* buffer;
};

void AddEvents(const Buffer& buffer, std::vector<Event>& events) {
  const auto hold = [&](int64_t lower, int64_t upper, int64_t from, int64_t to) {
    if (lower >= upper || from >= to) return;
    events.push_back({lower, true, buffer.offset() + from, buffer.offset() + to, &buffer});
    events.push_back({upper, false, buffer.offset() + from, buffer.offset() + to, &buffer});
  };
  int64_t whole_from = buffer.lower();
  for (const Buffer::Gap& gap : buffer.gaps()) {
    hold(whole_from, gap.lower(), 0, buffer.size());
    hold(gap.lower(), gap.upper(), gap.held_from(), gap.held_to());
    whole_from = gap.upper();
  }
  hold(whole_from, buffer.upper(), 0, buffer.size());
}

}  // namespace

absl::Status CheckPlacement(absl::Span<const Buffer* const> buffers, int64_t alignment, int64_t arena_bytes) {
  std::vector<Event> events;
  events.reserve(2 * buffers.size());
  for (const Buffer* buffer : buffers) {
    const int64_t offset = buffer->offset();
    if (!buffer->has_offset() || offset < 0 || offset > arena_bytes - buffer->size()) {
      return Error(Quoted(buffer->id()), " does not lie within the arena");
    }
    if ((buffer->has_alignment() && offset % buffer->alignment() != 0) ||
        (!buffer->pinned() && offset % alignment != 0)) {
      return Error(Quoted(buffer->id()), " is at ", offset, ", which is not a multiple of its alignment");
    }
    AddEvents(*buffer, events);
  }
  std::ranges::stable_sort(events, {}, [](const Event& event) { return std::tie(event.step, event.takes); });

  absl::btree_map<int64_t, const Event*> held_by_end;
  for (const Event& event : events) {
    if (!event.takes) {
      held_by_end.erase(event.to);
      continue;
    }
    const auto next = held_by_end.upper_bound(event.from);
    if (next != held_by_end.end() && next->second->from < event.to) {
      return Error(Quoted(next->second->buffer->id()), " and ", Quoted(event.buffer->id()), " share byte ",
                   std::max(event.from, next->second->from), " at step ", event.step);
    }
    held_by_end.emplace_hint(next, event.to, &event);
  }
  return absl::OkStatus();
}

}  // namespace preflight
