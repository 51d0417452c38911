#include "lib/fsdp/simulation/program_builder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/program/value.h"

namespace preflight::fsdp {

ProgramBuilder::ProgramBuilder(const ProgramIndex& original, Program& program) : program_(program) {
  fresh_.Avoid(original);
}

void ProgramBuilder::Free(absl::Span<const std::string> names) {
  for (const std::string& name : names) frees_.emplace_back(name, std::max(program_.ops_size() - 1, 0));
}

void ProgramBuilder::Finish() {
  absl::flat_hash_map<std::string_view, int> last_use;
  for (int i = 0; i < program_.ops_size(); ++i) {
    for (const Operand& operand : program_.ops(i).inputs()) last_use[operand.value()] = i;
    for (const Result& result : program_.ops(i).outputs()) last_use[result.value()] = i;
  }
  for (const std::string& name : program_.outputs()) last_use.erase(name);
  for (const Assignment& assignment : program_.assignments()) last_use.erase(assignment.value());
  for (const auto& [name, after] : frees_) {
    const auto use = last_use.find(name);
    if (use == last_use.end()) continue;
    program_.mutable_ops(std::max(after, use->second))->add_frees(name);
    last_use.erase(use);
  }
}

void Retype(DType type, Value& value) {
  if (type != value.dtype() && !value.size_bytes().empty()) {
    value.set_size_bytes(
        absl::StrCat("(", value.size_bytes(), ") * ", BitsPerElement(type), " // ", BitsPerElement(value.dtype())));
  }
  value.set_dtype(type);
}

}  // namespace preflight::fsdp
