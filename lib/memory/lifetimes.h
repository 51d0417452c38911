#ifndef LIB_MEMORY_LIFETIMES_H_
#define LIB_MEMORY_LIFETIMES_H_

#include <cstdint>
#include <limits>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "lib/memory/sharing.h"
#include "lib/memory/timeline.h"
#include "lib/program/index.h"

namespace preflight {

enum class FreePolicy : uint8_t {
  kLastUse,  // As a compiler would.
  kEager,    // Where the program's own frees say, and never before the last use.
};

// The steps [lower, upper).
struct Lifetime {
  int64_t lower = std::numeric_limits<int64_t>::max();
  int64_t upper = 0;

  bool used() const { return upper > 0; }
};

// When the buffer of each value has to hold its content.
class Lifetimes {
 public:
  Lifetimes(const ProgramIndex& index, const Timeline& timeline, const Sharing& sharing, FreePolicy policy);

  const Lifetime& Of(ValueId value) const { return lifetimes_[sharing_.BufferOf(value)]; }
  // The arms of branches, or their parts, in which the buffer is not needed although they lie within its lifetime.
  std::vector<Lifetime> GapsOf(ValueId value) const;

 private:
  void Use(ValueId value, BlockId block, int64_t step);
  void Extend(ValueId value, int64_t step);
  void AddBlock(BlockId id);
  void AddOp(OpId id);
  void AddFrees();

  const ProgramIndex& index_;
  const Timeline& timeline_;
  const Sharing& sharing_;
  std::vector<Lifetime> lifetimes_;  // By buffer.
  bool may_have_gaps_ = false;
  absl::flat_hash_map<ValueId, std::vector<int64_t>> uses_;  // By buffer, if there may be gaps.
};

}  // namespace preflight

#endif  // LIB_MEMORY_LIFETIMES_H_
