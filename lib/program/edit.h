#ifndef LIB_PROGRAM_EDIT_H_
#define LIB_PROGRAM_EDIT_H_

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "lib/program/index.h"

namespace preflight {

// Small changes that several transforms need.

// Keeps the order and the addresses of the elements that stay. Each element is asked about once, in order.
template <typename Element, typename Predicate>
void EraseIf(google::protobuf::RepeatedPtrField<Element>& list, Predicate should_erase) {
  int kept = 0;
  for (int i = 0; i < list.size(); ++i) {
    if (!should_erase(list.Get(i))) list.SwapElements(kept++, i);
  }
  list.DeleteSubrange(kept, list.size() - kept);
}

// Removes ops from one block. What a removed op frees is freed by the op before it, and what it waits for is waited
// for by the next op of its stream.
void RemoveOps(Program& block, absl::FunctionRef<bool(const Op&)> should_remove);

// Lists in `values` every value that is not there yet.
void DeclareAllValues(const ProgramIndex& index, Program& program);

// Moves each value into the innermost block that holds all its uses, unless it has content before they write it.
void SinkValues(const ProgramIndex& index, Program& program);

// Makes names that no value has, in any block.
class FreshNames {
 public:
  void Avoid(const ProgramIndex& index);
  // `wanted` itself if it is free, or else `wanted` with `separator` and a number from 2 up.
  std::string Make(std::string_view wanted, std::string_view separator);

 private:
  absl::flat_hash_map<std::string, int> next_number_;  // Has every name that is taken.
};

}  // namespace preflight

#endif  // LIB_PROGRAM_EDIT_H_
