#include "lib/program/roles.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "lib/program/value.h"

namespace preflight {
namespace {

class RoleFinder {
 public:
  RoleFinder(const ProgramIndex& index, Program& program)
      : index_(index), program_(program), written_by_(index.values().size(), Op::FORWARD) {}

  // Follows the data flow forwards. Returns the role of what the block hands back.
  Op::Role Spread(BlockId block) {
    for (const OpId id : index_.blocks()[block].ops) {
      const OpNode& node = index_.ops()[id];
      Op::Role role = IsTraining(*node.op) ? node.op->role() : RoleOfOp(id);
      for (const BlockId inner : node.blocks) {
        const Op::Role returned = Spread(inner);
        if (role == Op::FORWARD) role = returned;
      }
      SetRole(id, role);
      // What a forward op passes on from its blocks keeps the role that it got there.
      if (role == Op::FORWARD && !node.blocks.empty()) continue;
      for (const Mention& mention : index_.OwnMentions(id)) {
        if (mention.writes() && !IsPersistent(Facts(mention))) written_by_[mention.value] = role;
      }
    }
    Op::Role returned = Op::FORWARD;
    for (const Mention& mention : index_.BlockMentions(block)) {
      if (mention.reads()) returned = std::max(returned, written_by_[mention.value]);
    }
    return returned;
  }

  // Follows it backwards: an op that only training reads from belongs to training too.
  void Gather(ForwardPass forward) {
    const std::vector<bool> movable = Movable(forward);
    readers_ = ReadersInNextRun();
    for (BlockId block = 0; block < std::ssize(index_.blocks()); ++block) {
      for (const Mention& mention : index_.BlockMentions(block)) {
        const OpId owner = index_.blocks()[block].owner;
        const bool trains = !Facts(mention).gradient_of().empty() || (owner != kNone && InTraining(owner));
        if (mention.reads()) AddReader(mention.value, trains ? Op::BACKWARD : Op::FORWARD);
      }
    }
    for (OpId id = std::ssize(index_.ops()); id-- > 0;) {
      const Op& op = *index_.ops()[id].op;
      if (movable[id] && !IsTraining(op)) SetRole(id, std::max(RoleOfReaders(id), Op::FORWARD));
      // What leads nowhere, as an assertion does, has no claim on its operands.
      const bool is_idle =
          RoleOfReaders(id) == Op::ROLE_UNSPECIFIED && std::ranges::none_of(op.inputs(), &Operand::overwritten);
      if (forward == ForwardPass::kBehindOutputs && is_idle) continue;
      const Op::Role role = !IsTraining(op) && InTraining(id) ? Op::BACKWARD : op.role();
      for (const Mention& mention : index_.OwnMentions(id)) {
        if (mention.reads()) AddReader(mention.value, role);
      }
    }
  }

  // What runs inside a training op is training too.
  void Inherit() {
    for (OpId id = 0; id < std::ssize(index_.ops()); ++id) {
      const OpId owner = OwnerOf(id);
      if (owner != kNone && !IsTraining(*index_.ops()[id].op)) SetRole(id, index_.ops()[owner].op->role());
    }
  }

 private:
  const Value& Facts(const Mention& mention) const { return *index_.values()[mention.value].facts; }
  OpId OwnerOf(OpId id) const { return index_.blocks()[index_.ops()[id].block].owner; }
  void SetRole(OpId id, Op::Role role) { Editable(*index_.ops()[id].op, program_).set_role(role); }

  bool InTraining(OpId id) const {
    while (id != kNone && !IsTraining(*index_.ops()[id].op)) id = OwnerOf(id);
    return id != kNone;
  }

  // An op may list what its blocks use. That says nothing of the op, since only a part of a block may train.
  Op::Role RoleOfOp(OpId id) const {
    const absl::Span<const Mention> own = index_.OwnMentions(id);
    absl::flat_hash_set<ValueId> used_inside;
    for (const Mention& mention : index_.AllMentions(id).subspan(own.size())) used_inside.insert(mention.value);
    Op::Role role = Op::FORWARD;
    for (const Mention& mention : own) {
      if (used_inside.contains(mention.value)) continue;
      if (mention.reads()) role = std::max(role, written_by_[mention.value]);
      if (mention.writes() && !Facts(mention).gradient_of().empty()) role = std::max(role, Op::BACKWARD);
    }
    return role;
  }

  // For state that only training reads, but for the ops that merely update it.
  std::vector<Op::Role> ReadersInNextRun() {
    readers_.assign(index_.values().size(), Op::ROLE_UNSPECIFIED);
    for (OpId id = 0; id < std::ssize(index_.ops()); ++id) {
      const Op& op = *index_.ops()[id].op;
      for (const Mention& mention : index_.OwnMentions(id)) {
        const bool updates = mention.operand() != nullptr && mention.operand()->overwritten();
        if (mention.reads() && IsPersistent(Facts(mention)) && (IsTraining(op) || !updates))
          AddReader(mention.value, op.role());
      }
    }
    std::ranges::replace(readers_, Op::FORWARD, Op::ROLE_UNSPECIFIED);
    return readers_;
  }

  // The forward pass has the strongest claim on a value, and then the backward pass.
  void AddReader(ValueId value, Op::Role role) {
    readers_[value] = readers_[value] == Op::ROLE_UNSPECIFIED ? role : std::min(readers_[value], role);
  }

  Op::Role RoleOfReaders(OpId id) const {
    Op::Role role = Op::ROLE_UNSPECIFIED;
    for (const Mention& mention : index_.AllMentions(id)) {
      const Operand* operand = mention.operand();
      const bool changes = mention.writes() || (operand != nullptr && operand->overwritten());
      const Op::Role read_by = readers_[mention.value];
      if (!changes || read_by == Op::ROLE_UNSPECIFIED) continue;
      role = role == Op::ROLE_UNSPECIFIED ? read_by : std::min(role, read_by);
    }
    return role;
  }

  std::vector<bool> Movable(ForwardPass forward) const {
    std::vector<bool> movable(index_.ops().size(), true);
    if (forward == ForwardPass::kBehindOutputs) return movable;
    enum Origin : uint8_t { kConstants, kParameters, kInputs };
    std::vector<Origin> origins;
    for (const ValueNode& value : index_.values()) {
      origins.push_back(value.is_input ? kInputs : value.facts->has_parameter() ? kParameters : kConstants);
    }
    bool in_backward_pass = false;
    for (OpId id = 0; id < std::ssize(movable); ++id) {
      Origin origin = kConstants;
      for (const Mention& mention : index_.AllMentions(id)) {
        const bool shape_only = mention.operand() != nullptr && mention.operand()->shape_only();
        if (mention.reads() && !shape_only) origin = std::max(origin, origins[mention.value]);
      }
      for (const Mention& mention : index_.OwnMentions(id)) {
        if (mention.writes()) origins[mention.value] = std::max(origin, origins[mention.value]);
      }
      movable[id] = origin == kConstants || (origin == kParameters && in_backward_pass);
      in_backward_pass |= index_.ops()[id].op->role() == Op::BACKWARD;
    }
    return movable;
  }

  const ProgramIndex& index_;
  Program& program_;
  std::vector<Op::Role> written_by_;
  std::vector<Op::Role> readers_;
};

}  // namespace

bool IsTraining(const Op& op) { return op.role() != Op::ROLE_UNSPECIFIED && op.role() != Op::FORWARD; }

void InferRoles(ForwardPass forward, const ProgramIndex& index, Program& program) {
  RoleFinder finder(index, program);
  finder.Spread(kOutermost);
  if (forward != ForwardPass::kAsMarked) {
    finder.Gather(forward);
    RoleFinder(index, program).Spread(kOutermost);
  }
  finder.Inherit();
}

}  // namespace preflight
