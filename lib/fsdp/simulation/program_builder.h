#ifndef LIB_FSDP_SIMULATION_PROGRAM_BUILDER_H_
#define LIB_FSDP_SIMULATION_PROGRAM_BUILDER_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "lib/program/edit.h"
#include "lib/program/index.h"

namespace preflight::fsdp {

// Appends values and ops to a program that takes the place of another.
class ProgramBuilder {
 public:
  ProgramBuilder(const ProgramIndex& original, Program& program);

  // A name that neither program has yet.
  std::string FreshName(std::string_view wanted) { return fresh_.Make(wanted, "#"); }
  // The caller gives it its name.
  Value& AddValue() { return *program_.add_values(); }
  Op& AddOp() { return *program_.add_ops(); }
  // After the latest op, or after the last one that needs them if that comes later.
  void Free(absl::Span<const std::string> names);

  // Writes the frees into the ops.
  void Finish();

 private:
  Program& program_;
  FreshNames fresh_;
  std::vector<std::pair<std::string, int>> frees_;
};

// Gives the value another type, and the size that goes with it.
void Retype(DType type, Value& value);

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_SIMULATION_PROGRAM_BUILDER_H_
