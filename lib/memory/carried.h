#ifndef LIB_MEMORY_CARRIED_H_
#define LIB_MEMORY_CARRIED_H_

#include <string_view>
#include <vector>

#include "proto/program.pb.h"

namespace preflight {

// A value that a loop hands from each iteration to the next.
struct Carried {
  const Operand* first = nullptr;  // Read only as the loop starts.
  std::string_view in_body;        // The input of the body that has it in each iteration.
  std::string_view last;           // The result. Empty if it is omitted.
};

// Empty for an op whose way of carrying is not known, which is safe: each version then has a buffer all the time.
std::vector<Carried> CarriedBy(const Op& op);

}  // namespace preflight

#endif  // LIB_MEMORY_CARRIED_H_
