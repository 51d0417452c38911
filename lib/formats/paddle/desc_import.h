#ifndef LIB_FORMATS_PADDLE_DESC_IMPORT_H_
#define LIB_FORMATS_PADDLE_DESC_IMPORT_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/formats/paddle/desc_scopes.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::paddle_format {

// The format has no marker, but starts with a block whose index is 0 and whose parent is -1.
bool LooksLikeProgramDesc(std::string_view head);

absl::Status ParseProgramDesc(const InputFile& file, ProgramDesc& desc, Findings& findings);

// Without the source and the weights.
absl::Status ToProgram(const ProgramDesc& desc, const Scopes& scopes, Program& program, Findings& findings);

absl::Status ImportProgramDesc(const InputFile& file, Program& program, Findings& findings);

// The variable that a `feed` op writes, or a `fetch` op reads.
const std::string& InterfaceVar(const OpDesc& op);

// The ops of that type among the interface ops, by their column.
std::vector<const OpDesc*> InterfaceOps(const ProgramDesc& desc, std::string_view type);

// From Paddle's set of bits, which is negative where an op has no role.
Op::Role RoleOfBits(int64_t bits);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_DESC_IMPORT_H_
