#ifndef LIB_FSDP_LIFECYCLE_CLOCKS_H_
#define LIB_FSDP_LIFECYCLE_CLOCKS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace preflight::fsdp {

// Happens-before between streams, by vector clocks. The names must outlive it.
class Clocks {
 public:
  // A point in one stream's work.
  struct Moment {
    int stream = 0;
    int64_t tick = 0;
  };

  // Streams are numbered as they are first named. The default one has no name, or the name "default".
  int Stream(std::string_view name);
  int streams() const { return static_cast<int>(clocks_.size()); }

  Moment Now(int stream) const { return {stream, clocks_[stream][stream]}; }
  // The work that `stream` is given next starts after `moment`.
  bool Follows(int stream, Moment moment) const;

  void Record(std::string_view marker, int stream);
  // As in CUDA, a marker that was never recorded holds nobody up.
  void Wait(std::string_view marker, int stream);
  // The host waits for the marker or, if it is empty, for all streams.
  void Synchronize(std::string_view marker);

 private:
  using Clock = std::vector<int64_t>;

  absl::flat_hash_map<std::string_view, int> numbers_;
  std::vector<Clock> clocks_;
  Clock host_;
  absl::flat_hash_map<std::string_view, Clock> markers_;
};

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_LIFECYCLE_CLOCKS_H_
