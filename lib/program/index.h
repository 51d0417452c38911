#ifndef LIB_PROGRAM_INDEX_H_
#define LIB_PROGRAM_INDEX_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/program/name_fields.h"
#include "proto/program.pb.h"

namespace preflight {

// Ids count in the order in which things are met, so an outer block has a lower id than the blocks inside it, and an
// op that runs earlier a lower id than one that runs later.
using ValueId = int32_t;
using OpId = int32_t;
using BlockId = int32_t;
inline constexpr int32_t kNone = -1;
inline constexpr BlockId kOutermost = 0;

// A place where a value's name is spelt, and the value that it means.
struct Mention {
  NameField place;
  ValueId value = kNone;
  BlockId block = kNone;  // Where the name is spelt, which for a capture is not where the value belongs.

  bool reads() const { return place.spelling == READS; }
  bool writes() const { return place.spelling == WRITES; }
  bool frees() const {
    return place.field->number() == Op::kFreesFieldNumber && place.field->containing_type() == Op::descriptor();
  }
  // Null unless the name is an op's operand, or its result.
  const Operand* operand() const { return google::protobuf::DynamicCastMessage<Operand>(place.message); }
  const Result* result() const {
    return writes() ? google::protobuf::DynamicCastMessage<Result>(place.message) : nullptr;
  }
};

struct ValueNode {
  std::string_view name;
  const Value* facts = &Value::default_instance();
  BlockId block = kNone;
  bool is_input = false;
  int writes = 0;
  OpId first_writer = kNone;
  OpId last_writer = kNone;

  bool declared() const { return facts != &Value::default_instance(); }
};

struct OpNode {
  const Op* op = nullptr;
  BlockId block = kNone;
  int position = 0;  // In the block's list of ops.
  std::vector<BlockId> blocks;
  int first_mention = 0;
  int own_mentions = 0;
  int all_mentions = 0;  // With those in its blocks.
};

struct BlockNode {
  const Program* program = nullptr;
  BlockId parent = kNone;  // kNone for the outermost block and for the body of a function.
  OpId owner = kNone;      // kNone for those too, and for training code.
  std::string label;       // For a block that has no owner.
  std::vector<OpId> ops;
  std::vector<ValueId> values;
  absl::flat_hash_map<std::string_view, ValueId> names;
  int first_mention = 0;
  int own_mentions = 0;
};

// Resolves every name in a program to a value. It points into the program, and so is good only until that changes.
class ProgramIndex {
 public:
  // Fails on a name that means nothing, a value that is declared twice, and a read before the first write.
  static absl::StatusOr<ProgramIndex> Build(const Program& program);

  const Program& program() const { return *blocks_[kOutermost].program; }
  const std::vector<ValueNode>& values() const { return values_; }
  const std::vector<OpNode>& ops() const { return ops_; }
  const std::vector<BlockNode>& blocks() const { return blocks_; }
  const std::vector<Mention>& mentions() const { return mentions_; }

  // The names in the op's own fields.
  absl::Span<const Mention> OwnMentions(OpId op) const;
  // Those, and all in its blocks at any depth.
  absl::Span<const Mention> AllMentions(OpId op) const;
  // The names in a block's own fields: inputs, outputs, values and assignments.
  absl::Span<const Mention> BlockMentions(BlockId block) const;

  // What `name` means inside `block`, or kNone.
  ValueId Find(BlockId block, std::string_view name) const;
  // `; did you mean "x"?` among the names that `block` sees, or nothing.
  std::string SuggestName(BlockId block, std::string_view name) const;

  // For messages: `op 3 (Add "add_1") in "body" of op 0 (Loop)`.
  std::string DescribeOp(OpId op) const;
  std::string DescribeBlock(BlockId block) const;
  // "an input of the program", "the result of op 3 (Add)".
  std::string DescribeOrigin(ValueId value) const;

 private:
  friend class IndexBuilder;

  std::vector<ValueNode> values_;
  std::vector<OpNode> ops_;
  std::vector<BlockNode> blocks_;
  std::vector<Mention> mentions_;
};

// Write access to a part of a program that was reached through its index. The second argument shows that the caller
// may change the program.
template <typename Part>
Part& Editable(const Part& part, Program& /*owner*/) {
  return const_cast<Part&>(part);
}

// `Add "add_1"`, or `Add` for an op without a name.
std::string OpLabel(const Op& op);

// Null if the op has no attribute of that name.
const Attribute* FindAttribute(const Op& op, std::string_view name);

// Calls `visit` on `program` and on every block in it, at any depth, training code and functions included.
void ForEachBlock(Program& program, absl::FunctionRef<void(Program&)> visit);
void ReadEachBlock(const Program& program, absl::FunctionRef<void(const Program&)> visit);

}  // namespace preflight

#endif  // LIB_PROGRAM_INDEX_H_
