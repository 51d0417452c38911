#include "lib/fsdp/lifecycle/clocks.h"

#include <algorithm>

namespace preflight::fsdp {
namespace {

void Join(const std::vector<int64_t>& from, std::vector<int64_t>& into) {
  into.resize(std::max(into.size(), from.size()));
  for (size_t i = 0; i < from.size(); ++i) into[i] = std::max(into[i], from[i]);
}

}  // namespace

int Clocks::Stream(std::string_view name) {
  const auto [entry, added] = numbers_.try_emplace(name == "default" ? "" : name, streams());
  if (added) clocks_.emplace_back(clocks_.size() + 1).back() = 1;
  return entry->second;
}

bool Clocks::Follows(int stream, Moment moment) const {
  const auto has_seen = [&](const Clock& clock) {
    return moment.stream < std::ssize(clock) && clock[moment.stream] >= moment.tick;
  };
  return has_seen(clocks_[stream]) || has_seen(host_);
}

void Clocks::Record(std::string_view marker, int stream) {
  markers_[marker] = clocks_[stream];
  ++clocks_[stream][stream];
}

void Clocks::Wait(std::string_view marker, int stream) {
  if (const auto clock = markers_.find(marker); clock != markers_.end()) Join(clock->second, clocks_[stream]);
}

void Clocks::Synchronize(std::string_view marker) {
  if (const auto clock = markers_.find(marker); clock != markers_.end()) Join(clock->second, host_);
  for (int stream = 0; marker.empty() && stream < streams(); ++stream) {
    Join(clocks_[stream], host_);
    ++clocks_[stream][stream];
  }
}

}  // namespace preflight::fsdp
