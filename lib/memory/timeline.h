#ifndef LIB_MEMORY_TIMELINE_H_
#define LIB_MEMORY_TIMELINE_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/program/index.h"

namespace preflight {

// Numbers the steps of a program. An op takes one step. An op that has blocks takes one to enter, then the steps of
// each block in turn, and one after each block, at which that hands over its outputs.
class Timeline {
 public:
  struct Steps {
    int64_t first = 0;
    int64_t last = 0;
  };

  // Fails on more than 256 streams.
  static absl::StatusOr<Timeline> Build(const ProgramIndex& index);

  // At least one, even for a program without ops.
  int64_t size() const { return std::max<int64_t>(std::ssize(op_at_), 1); }
  Steps OfOp(OpId op) const { return ops_[op]; }
  Steps OfBlock(BlockId block) const { return blocks_[block]; }
  // kNone in a program without ops.
  OpId OpAt(int64_t step) const { return op_at_.empty() ? kNone : op_at_[step]; }
  bool has_streams() const { return last_on_stream_.size() > 1; }

  // The first step from which on every step is sure to start after `step` has ended. With one stream, the next.
  int64_t SafeAfter(int64_t step) const;

 private:
  // One stream learns that another has got past a step.
  struct Sync {
    int64_t known_step;
    int64_t last_unaware_step;  // Of the stream that learns.
  };

  void AddBlock(const ProgramIndex& index, BlockId block);
  absl::Status OrderStreams(const ProgramIndex& index);

  std::vector<Steps> ops_;
  std::vector<Steps> blocks_;
  std::vector<OpId> op_at_;
  std::vector<int> stream_of_op_;
  std::vector<int64_t> last_on_stream_;
  std::vector<std::vector<std::vector<Sync>>> syncs_;  // By the stream that learns, and then by the other.
};

}  // namespace preflight

#endif  // LIB_MEMORY_TIMELINE_H_
