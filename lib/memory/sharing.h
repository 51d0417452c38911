#ifndef LIB_MEMORY_SHARING_H_
#define LIB_MEMORY_SHARING_H_

#include <vector>

#include "lib/program/index.h"
#include "lib/program/storage.h"

namespace preflight {

// Which values live in one buffer: aliases, what a call passes in and out, the results of a loop with what it carries,
// and the results of a branch with what each arm computes for them.
class Sharing {
 public:
  explicit Sharing(const ProgramIndex& index);

  // One member that stands for the value's buffer.
  ValueId BufferOf(ValueId value) const { return storages_.Of(value); }
  // The value lives in memory that another one sizes, as a view does.
  bool Borrows(ValueId value) const { return borrows_[value]; }
  // The buffer has a member from outside `block`, or a persistent one.
  bool Outlives(ValueId value, BlockId block) const { return home_[BufferOf(value)] < block; }

 private:
  void Join(ValueId a, ValueId b);
  void JoinCall(const OpNode& call);
  void JoinLoop(const OpNode& loop);
  bool IsFresh(ValueId result) const;
  void JoinBranch(const OpNode& branch);

  const ProgramIndex& index_;
  Storages storages_;
  std::vector<bool> borrows_;
  std::vector<BlockId> home_;  // By buffer: the outermost block that has a member, or kNone if one is persistent.
};

}  // namespace preflight

#endif  // LIB_MEMORY_SHARING_H_
