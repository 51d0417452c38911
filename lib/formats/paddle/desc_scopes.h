#ifndef LIB_FORMATS_PADDLE_DESC_SCOPES_H_
#define LIB_FORMATS_PADDLE_DESC_SCOPES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/formats/paddle/program_desc.pb.h"

namespace preflight::paddle_format {

// How the flat list of a ProgramDesc's blocks nests in a Job, and which block of the Job declares each variable.
//
// Paddle lets a backward block see the variables of its forward block, and an op name those of its own block. A Job
// sees outwards only, so such a variable moves out to the nearest block that is around all its uses.
class Scopes {
 public:
  struct Variable {
    std::string_view name;
    const VarDesc* desc = nullptr;  // Null for one that is used, and declared nowhere.
    int source_block = 0;
    int home = 0;
    bool moved = false;
  };

  // Fails on blocks that do not exist or nest too deep, and on names that a Job cannot hold.
  static absl::StatusOr<Scopes> Build(const ProgramDesc& desc);

  // In the order of the file. A position here is a value's `source_index`.
  const std::vector<Variable>& variables() const { return variables_; }
  // The first op to refer to a block holds it. Null for the outermost block, and for one that no op refers to.
  const OpDesc* OwnerOf(int block) const { return owners_[block]; }
  // The `source_index` of the block's first op.
  int FirstOpOf(int block) const { return first_ops_[block]; }
  // What the name of a gradient says that it is the gradient of. Empty if there is no such variable.
  std::string_view PrimalOf(const Variable& variable) const;

 private:
  explicit Scopes(const ProgramDesc& desc) : desc_(&desc) {}
  absl::Status Nest(int block, int depth);
  absl::Status Declare();
  absl::Status UseAll();
  absl::Status Use(int block, std::string_view name);
  void BringIntoView(int block, int variable);
  int Find(int block, std::string_view name) const;
  int FindAnywhere(int block, std::string_view name) const;

  const ProgramDesc* desc_;
  std::vector<const OpDesc*> owners_;
  std::vector<int> parents_;  // In the Job.
  std::vector<int> first_ops_;
  std::vector<Variable> variables_;
  std::vector<absl::flat_hash_map<std::string_view, int>> names_;  // For each block, the variables at home there.
  absl::flat_hash_map<std::string_view, int> first_of_name_;
};

// `feed` and `fetch`, which a Job has as the program's inputs and outputs.
bool IsInterfaceOp(const OpDesc& op, int block);

// The attributes of this op that are lists of names.
std::string_view NameAttributesOf(const OpDesc& op);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_DESC_SCOPES_H_
