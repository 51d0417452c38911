#ifndef LIB_MEMORY_LIVENESS_H_
#define LIB_MEMORY_LIVENESS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/memory/lifetimes.h"
#include "lib/memory/timeline.h"
#include "lib/program/index.h"
#include "lib/program/shape.h"
#include "proto/memory_plan.pb.h"

namespace preflight {

// A buffer of a program, and the values that live in it.
struct Storage {
  std::vector<ValueId> members;  // The first one owns it.
  Lifetime lifetime;
  std::vector<Lifetime> gaps;
  std::optional<int64_t> size;
  bool persistent = false;
};

// In the order of their births. `unbound` gets the symbolic dimensions that unknown sizes wait for. The program has no
// training code or functions.
absl::StatusOr<std::vector<Storage>> FindStorages(const ProgramIndex& index, const Timeline& timeline,
                                                  FreePolicy policy, const DimSizes& sizes, Symbols& unbound);

// Adds a buffer to `plan` for each, in order.
void AddBuffers(const ProgramIndex& index, absl::Span<const Storage> storages, MemoryPlan& plan);

}  // namespace preflight

#endif  // LIB_MEMORY_LIVENESS_H_
