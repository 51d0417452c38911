#include "lib/formats/paddle/desc_export.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/common/lost_facts.h"
#include "lib/formats/common/source.h"
#include "lib/formats/paddle/desc_attributes.h"
#include "lib/formats/paddle/desc_import.h"
#include "lib/formats/paddle/desc_interface.h"
#include "lib/formats/paddle/desc_values.h"
#include "lib/formats/paddle/op_tables.h"
#include "lib/formats/paddle/weights.h"
#include "lib/program/edit.h"

namespace preflight::paddle_format {
namespace {

constexpr int kAdded = std::numeric_limits<int>::max();

// The source's slots keep their order, the empty ones too.
template <typename Slot>
absl::Status UpdateSlots(const google::protobuf::RepeatedPtrField<Slot>& list, int implied,
                         google::protobuf::RepeatedPtrField<OpDesc::Slot>& slots) {
  for (OpDesc::Slot& slot : slots) slot.clear_vars();
  for (const Slot& given : list) {
    if (given.slot().empty() && implied-- > 0) continue;
    if (given.slot().empty()) return Error("Paddle needs a slot, such as \"X\", for ", Quoted(given.value()));
    const auto found = std::ranges::find(slots, given.slot(), &OpDesc::Slot::name);
    OpDesc::Slot& slot = found == slots.end() ? *slots.Add() : *found;
    slot.set_name(given.slot());
    slot.add_vars(given.value().empty() ? kOmitted : given.value());
  }
  return absl::OkStatus();
}

// Makes a new ProgramDesc of the source's own messages, changed where the program has changed.
class Builder {
 public:
  Builder(const ProgramIndex& index, const Lineage& lineage, const ProgramDesc& source, const Scopes& scopes)
      : index_(index), lineage_(lineage), source_(source), scopes_(scopes), from_source_(source.blocks_size(), kNone) {
    for (const BlockDesc& block : source.blocks()) {
      source_ops_.insert(source_ops_.end(), block.ops().pointer_begin(), block.ops().pointer_end());
    }
  }

  absl::Status Build(ProgramDesc& desc) {
    desc = source_;
    desc.clear_blocks();
    RETURN_IF_ERROR(AddBlocks(desc));
    RETURN_IF_ERROR(AddVars(desc));
    for (OpId op = 0; op < std::ssize(index_.ops()); ++op) {
      OpDesc& added = *desc.mutable_blocks(numbers_[index_.ops()[op].block])->add_ops();
      if (const absl::Status status = UpdateOp(index_.ops()[op], added); !status.ok())
        return At(index_.DescribeOp(op), status);
    }
    return absl::OkStatus();
  }

 private:
  int SourceOf(BlockId block) const {
    const Program& program = *index_.blocks()[block].program;
    return block == kOutermost ? 0 : program.has_source_index() ? program.source_index() : kAdded;
  }

  int Renumbered(int source_block) const {
    return source_block >= 0 && source_block < source_.blocks_size() ? from_source_[source_block] : kNone;
  }

  absl::Status AddBlocks(ProgramDesc& desc) {
    std::vector<BlockId> order;
    for (BlockId id = 0; id < std::ssize(index_.blocks()); ++id) {
      const BlockNode& block = index_.blocks()[id];
      if (block.owner != kNone || SourceOf(id) != kAdded) {
        order.push_back(id);
      } else if (block.program->ByteSizeLong() > 0) {
        return Error("a ProgramDesc has no place for ", index_.DescribeBlock(id));
      }
    }
    std::ranges::stable_sort(order, {}, [&](BlockId id) { return SourceOf(id); });
    numbers_.assign(index_.blocks().size(), kNone);
    for (int number = 0; number < std::ssize(order); ++number) {
      numbers_[order[number]] = number;
      const int source = SourceOf(order[number]);
      if (source == kAdded) continue;
      if (source >= source_.blocks_size() || std::exchange(from_source_[source], number) != kNone) {
        return Error(index_.DescribeBlock(order[number]), ": its source_index is not that of a block of its own");
      }
    }
    for (const BlockId id : order) {
      BlockDesc& block = *desc.add_blocks();
      if (SourceOf(id) != kAdded) block = source_.blocks(SourceOf(id));
      block.clear_vars();
      block.clear_ops();
      block.set_index(numbers_[id]);
      const int parent = block.has_parent() ? Renumbered(block.parent()) : kNone;
      block.set_parent(id == kOutermost || parent != kNone ? parent : numbers_[index_.blocks()[id].parent]);
      if (block.has_forward_block()) block.set_forward_block(Renumbered(block.forward_block()));
    }
    return absl::OkStatus();
  }

  // A variable goes back to the block that declared it, if that is still there.
  absl::Status AddVars(ProgramDesc& desc) {
    std::vector<const ValueNode*> by_source(scopes_.variables().size());
    std::vector<const ValueNode*> added;
    for (const ValueNode& value : index_.values()) {
      if (value.name == kOmitted) return Error("to Paddle, the name ", Quoted(kOmitted), " means no variable");
      (value.facts->has_source_index() ? by_source[value.facts->source_index()] : added.emplace_back()) = &value;
    }
    for (size_t at = 0; at < by_source.size(); ++at) {
      const Scopes::Variable& variable = scopes_.variables()[at];
      const int block = Renumbered(variable.source_block);
      if (variable.home == kNone && block != kNone) *desc.mutable_blocks(block)->add_vars() = *variable.desc;
      if (by_source[at] == nullptr || variable.desc == nullptr) continue;
      const ValueNode& value = *by_source[at];
      VarDesc& var =
          *desc.mutable_blocks(block != kNone && !value.is_input ? block : numbers_[value.block])->add_vars();
      var = *variable.desc;
      RETURN_IF_ERROR(At("value " + Quoted(value.name), UpdateVar(*value.facts, *lineage_.Before(*value.facts), var)));
    }
    for (const ValueNode* value : added) {
      const bool has_type = value->facts->dtype() != DTYPE_UNSPECIFIED;
      VarDesc& var = *desc.mutable_blocks(numbers_[value->block])->add_vars();
      RETURN_IF_ERROR(At("value " + Quoted(value->name),
                         has_type ? UpdateVar(*value->facts, {}, var) : Error("Paddle needs its dtype")));
    }
    return absl::OkStatus();
  }

  absl::Status UpdateOp(const OpNode& node, OpDesc& desc) const {
    const Op& op = *node.op;
    if (op.has_source_index()) {
      if (op.source_index() >= std::ssize(source_ops_)) return Error("the source has no such source_index");
      desc = *source_ops_[op.source_index()];
    }
    desc.set_type(op.type());
    const int implied = ProgramDescOps().Of(op).fills_results ? op.outputs_size() : 0;
    RETURN_IF_ERROR(UpdateSlots(op.inputs(), implied, *desc.mutable_inputs()));
    RETURN_IF_ERROR(UpdateSlots(op.outputs(), 0, *desc.mutable_outputs()));
    RETURN_IF_ERROR(UpdateAttrs(op, desc));
    return UpdateBlockAttrs(node, desc);
  }

  static absl::Status UpdateAttrs(const Op& op, OpDesc& desc) {
    EraseIf(*desc.mutable_attrs(), [&](const AttrDesc& attr) {
      return !StaysInSource(attr) && FindAttribute(op, ForceUtf8(attr.name())) == nullptr;
    });
    const std::string_view name_attributes = NameAttributesOf(desc);
    for (const Attribute& attribute : op.attributes()) {
      const auto found = std::ranges::find(*desc.mutable_attrs(), attribute.name(), &AttrDesc::name);
      const bool is_new = found == desc.mutable_attrs()->end();
      if (!is_new && SameAttribute(attribute, ImportAttr(*found, ListHas(name_attributes, attribute.name())))) continue;
      RETURN_IF_ERROR(
          At("attribute " + Quoted(attribute.name()), UpdateAttr(attribute, is_new ? *desc.add_attrs() : *found)));
    }
    return absl::OkStatus();
  }

  absl::Status UpdateBlockAttrs(const OpNode& node, OpDesc& desc) const {
    for (AttrDesc& attr : *desc.mutable_attrs()) {
      if (attr.kind() == kBlock) attr.set_block(Renumbered(attr.block()));
      for (int32_t& block : *attr.mutable_blocks()) block = Renumbered(block);
    }
    for (const BlockId block : node.blocks) {
      if (SourceOf(block) != kAdded) continue;
      const std::string& slot = index_.blocks()[block].program->slot();
      if (slot.empty()) return Error("Paddle needs a slot, such as \"sub_block\", for each of its blocks");
      EraseIf(*desc.mutable_attrs(), [&](const AttrDesc& attr) { return attr.name() == slot; });
      AttrDesc& attr = *desc.add_attrs();
      attr.set_name(slot);
      attr.set_kind(kBlock);
      attr.set_block(numbers_[block]);
    }
    for (const AttrDesc& attr : desc.attrs()) {
      if (std::ranges::count(BlocksOf(attr), kNone) > 0) return Error("its block ", Quoted(attr.name()), " is gone");
    }
    return absl::OkStatus();
  }

  const ProgramIndex& index_;
  const Lineage& lineage_;
  const ProgramDesc& source_;
  const Scopes& scopes_;
  std::vector<const OpDesc*> source_ops_;
  std::vector<int> numbers_;      // For each block of the program, its number in the new file.
  std::vector<int> from_source_;  // The same for each block of the source.
};

absl::StatusOr<Program> ReadBack(const ProgramDesc& desc) {
  Program stored;
  Findings unwanted;
  ASSIGN_OR_RETURN(const Scopes scopes, Scopes::Build(desc));
  RETURN_IF_ERROR(ToProgram(desc, scopes, stored, unwanted));
  return stored;
}

absl::flat_hash_set<std::string_view> ParametersOf(const Program& program) {
  absl::flat_hash_set<std::string_view> names;
  ReadEachBlock(program, [&](const Program& block) {
    for (const Value& value : block.values()) {
      if (value.has_parameter()) names.insert(value.name());
    }
  });
  return names;
}

// A file that does not mark its parameters stays so, for as long as a guess would find the same ones.
absl::StatusOr<Program> MarkParametersIfNeeded(const Program& program, ProgramDesc& desc) {
  ASSIGN_OR_RETURN(Program stored, ReadBack(desc));
  const absl::flat_hash_set<std::string_view> parameters = ParametersOf(program);
  if (parameters == ParametersOf(stored)) return stored;
  for (BlockDesc& block : *desc.mutable_blocks()) {
    for (VarDesc& var : *block.mutable_vars()) {
      if (var.persistable()) var.set_is_parameter(parameters.contains(var.name()));
    }
  }
  return ReadBack(desc);
}

}  // namespace

absl::Status ExportProgramDesc(const Program& program, const InputFile& source, const std::string& output_path,
                               Findings& findings) {
  Program original;
  ASSIGN_OR_RETURN(*original.mutable_source(), DescribeSource(source, Source::PADDLE_PROGRAM_DESC));
  if (original.source().checksum() != program.source().checksum()) return SourceChanged(source.name(), "has changed");
  Findings said_at_import;
  ProgramDesc source_desc;
  RETURN_IF_ERROR(ParseProgramDesc(source, source_desc, said_at_import));
  ASSIGN_OR_RETURN(const Scopes scopes, Scopes::Build(source_desc));
  RETURN_IF_ERROR(ToProgram(source_desc, scopes, original, said_at_import));
  ASSIGN_OR_RETURN(const Weights weights, Weights::Attach(source, original, said_at_import));
  RETURN_IF_ERROR(CheckIsSource(program.source(), original.source(), source.name()));

  ASSIGN_OR_RETURN(const Lineage lineage, Lineage::Build(program, original));
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  if (!program.assignments().empty()) return Error("a ProgramDesc has no place for assignments; use an assign op");
  ProgramDesc desc;
  RETURN_IF_ERROR(Builder(index, lineage, source_desc, scopes).Build(desc));
  RETURN_IF_ERROR(AddInterface(program, source_desc, desc, findings));
  ASSIGN_OR_RETURN(const Program stored, At("the program would not load", MarkParametersIfNeeded(program, desc)));
  ReportLostFacts(program, stored, {}, "ProgramDesc", findings);
  return weights.Export(desc.SerializeAsString(), program, lineage, output_path, findings);
}

}  // namespace preflight::paddle_format
