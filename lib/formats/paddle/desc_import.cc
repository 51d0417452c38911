#include "lib/formats/paddle/desc_import.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/base/wire.h"
#include "lib/base/wording.h"
#include "lib/formats/common/optimizer_links.h"
#include "lib/formats/common/source.h"
#include "lib/formats/paddle/desc_attributes.h"
#include "lib/formats/paddle/desc_values.h"
#include "lib/formats/paddle/op_tables.h"
#include "lib/formats/paddle/weights.h"
#include "lib/program/roles.h"
#include "lib/program/validate.h"

namespace preflight::paddle_format {
namespace {

absl::Status CheckVersion(const ProgramDesc& desc, const std::string& file, Findings& findings) {
  constexpr int64_t kMajor = 1'000'000;
  constexpr int64_t kMinor = 1'000;
  constexpr int64_t kNewestKnown = (3 * kMajor) + (3 * kMinor);
  const int64_t version = std::max(desc.version().number(), desc.old_version().number());
  const std::string release = absl::StrCat(version / kMajor, ".", version % kMajor / kMinor);
  if (version / kMajor > kNewestKnown / kMajor) {
    return Error("it was written by Paddle version ", release,
                 ", and this release reads the formats up to major version 3");
  }
  if (version / kMinor > kNewestKnown / kMinor) {
    findings.Warning("newer-version", file, " was written by Paddle version ", release,
                     ", and the newest that is known is 3.3; what is new in it is kept, but not understood");
  }
  return absl::OkStatus();
}

class Converter {
 public:
  Converter(const ProgramDesc& desc, const Scopes& scopes)
      : desc_(desc), scopes_(scopes), at_home_(desc.blocks_size()), converted_(desc.blocks_size()) {
    for (int at = 0; at < std::ssize(scopes.variables()); ++at) {
      if (scopes.variables()[at].home != kNone) at_home_[scopes.variables()[at].home].push_back(at);
    }
  }

  void Convert(Program& program) {
    AddBlock(0, program);
    program.clear_source_index();
    for (int block = 1; block < desc_.blocks_size(); ++block) {
      if (scopes_.OwnerOf(block) == nullptr) AddBlock(block, *program.add_training()->mutable_algorithm());
    }
    for (const OpDesc* feed : InterfaceOps(desc_, "feed")) program.add_inputs(InterfaceVar(*feed));
    for (const OpDesc* fetch : InterfaceOps(desc_, "fetch")) program.add_outputs(InterfaceVar(*fetch));
  }

  bool has_roles() const { return has_roles_; }

 private:
  void AddBlock(int block, Program& program) {
    converted_[block] = true;
    program.set_source_index(block);
    for (const int at : at_home_[block]) {
      const Scopes::Variable& variable = scopes_.variables()[at];
      Value& value = *program.add_values();
      value.set_name(variable.name);
      if (variable.desc != nullptr) ImportVar(*variable.desc, value);
      value.set_gradient_of(scopes_.PrimalOf(variable));
      value.set_source_index(at);
      // Until it is known which values are written before they are read.
      value.set_implicit(true);
    }
    const auto& ops = desc_.blocks(block).ops();
    for (int position = 0; position < ops.size(); ++position) {
      if (IsInterfaceOp(ops[position], block)) continue;
      Op& op = *program.add_ops();
      op.set_source_index(scopes_.FirstOpOf(block) + position);
      AddOp(ops[position], op);
    }
  }

  template <typename Slot>
  static void AddSlots(const google::protobuf::RepeatedPtrField<OpDesc::Slot>& slots,
                       google::protobuf::RepeatedPtrField<Slot>& list) {
    for (const OpDesc::Slot& slot : slots) {
      for (const std::string& name : slot.vars()) {
        Slot& added = *list.Add();
        added.set_slot(ForceUtf8(slot.name()));
        if (name != kOmitted) added.set_value(name);
      }
    }
  }

  void AddOp(const OpDesc& desc, Op& op) {
    op.set_type(ForceUtf8(desc.type()));
    AddSlots(desc.inputs(), *op.mutable_inputs());
    AddSlots(desc.outputs(), *op.mutable_outputs());
    const std::string_view name_attributes = NameAttributesOf(desc);
    for (const AttrDesc& attr : desc.attrs()) {
      if (attr.name() == kScopeAttribute) op.set_module(ModuleOfScope(attr.string_value()));
      if (attr.name() == "op_role") op.set_role(RoleOfBits(attr.int_value()));
      if (!StaysInSource(attr)) *op.add_attributes() = ImportAttr(attr, ListHas(name_attributes, attr.name()));
      for (const int block : BlocksOf(attr)) {
        if (scopes_.OwnerOf(block) != &desc || converted_[block]) continue;
        op.add_blocks()->set_slot(ForceUtf8(attr.name()));
        AddBlock(block, *op.mutable_blocks()->rbegin());
      }
    }
    has_roles_ |= op.role() == Op::BACKWARD;
    ProgramDescOps().Apply(op);
  }

  const ProgramDesc& desc_;
  const Scopes& scopes_;
  std::vector<std::vector<int>> at_home_;
  std::vector<bool> converted_;
  bool has_roles_ = false;
};

void FindEarlyReads(const ProgramIndex& index, BlockId block, std::vector<bool>& written, std::vector<bool>& early) {
  const auto read = [&](absl::Span<const Mention> mentions) {
    for (const Mention& mention : mentions) {
      if (mention.reads() && !written[mention.value]) early[mention.value] = true;
    }
  };
  for (const OpId op : index.blocks()[block].ops) {
    read(index.OwnMentions(op));
    for (const BlockId inner : index.ops()[op].blocks) FindEarlyReads(index, inner, written, early);
    for (const Mention& mention : index.OwnMentions(op)) {
      if (mention.writes()) written[mention.value] = true;
    }
  }
  read(index.BlockMentions(block));
}

// A variable that is read before it is written is an input, if the program has no feeds to say which those are.
void SettleUnwrittenValues(const Scopes& scopes, const ProgramIndex& index, Program& program) {
  std::vector<bool> written(index.values().size());
  std::vector<bool> early(index.values().size());
  for (BlockId block = 0; block < std::ssize(index.blocks()); ++block) {
    if (index.blocks()[block].owner == kNone) FindEarlyReads(index, block, written, early);
  }
  const bool has_feeds = !program.inputs().empty();
  for (ValueId id = 0; id < std::ssize(early); ++id) {
    const ValueNode& node = index.values()[id];
    Value& value = Editable(*node.facts, program);
    const Scopes::Variable& variable = scopes.variables()[value.source_index()];
    const bool unwritten = early[id] && !node.is_input && !value.persistent();
    const bool is_input = unwritten && !has_feeds && node.block == kOutermost && !variable.moved &&
                          value.containers().empty() && value.gradient_of().empty();
    if (is_input) program.add_inputs(value.name());
    value.set_implicit(unwritten && !is_input);
  }
}

// A parameter is what an optimizer updates, or what the forward pass reads and never changes.
void GuessParameters(const ProgramIndex& index, Program& program, Findings& findings) {
  enum Use : uint8_t { kUnused, kRead, kChanged, kOptimized };
  std::vector<Use> uses(index.values().size(), kUnused);
  for (OpId id = 0; id < std::ssize(index.ops()); ++id) {
    const Op& op = *index.ops()[id].op;
    const std::string_view parameter_slot = ProgramDescOps().Of(op).parameter;
    for (const Mention& mention : index.OwnMentions(id)) {
      Use use = kUnused;
      if (!IsTraining(op) && op.blocks().empty()) use = mention.writes() ? kChanged : mention.reads() ? kRead : kUnused;
      if (mention.operand() != nullptr && ListHas(parameter_slot, mention.operand()->slot())) use = kOptimized;
      uses[mention.value] = std::max(uses[mention.value], use);
    }
  }
  int64_t guessed = 0;
  for (ValueId id = 0; id < std::ssize(uses); ++id) {
    Value& value = Editable(*index.values()[id].facts, program);
    if (!value.persistent() || !IsStoredTensor(value) || (uses[id] != kRead && uses[id] != kOptimized)) continue;
    value.mutable_parameter();
    ++guessed;
  }
  if (guessed == 0) return;
  findings.Note("guessed-parameters", "the file does not say which variables are parameters; taken as such: ",
                Count(guessed, "persistable variable"), " that an optimizer updates or the forward pass only reads");
}

}  // namespace

bool LooksLikeProgramDesc(std::string_view head) {
  constexpr std::string_view kFirstBlock("\x08\x00\x10\xFF", 4);
  return head.starts_with('\n') && absl::StrContains(head.substr(0, 6 + kFirstBlock.size()), kFirstBlock);
}

const std::string& InterfaceVar(const OpDesc& op) {
  return (op.type() == "feed" ? op.outputs(0) : op.inputs(0)).vars(0);
}

std::vector<const OpDesc*> InterfaceOps(const ProgramDesc& desc, std::string_view type) {
  std::vector<const OpDesc*> ops;
  for (const OpDesc& op : desc.blocks(0).ops()) {
    if (IsInterfaceOp(op, 0) && op.type() == type) ops.push_back(&op);
  }
  std::ranges::stable_sort(ops, {}, [](const OpDesc* op) {
    const AttrDesc* column = FindAttr(*op, "col");
    return column == nullptr ? 0 : column->int_value();
  });
  return ops;
}

Op::Role RoleOfBits(int64_t bits) {
  enum Bit : uint8_t { kBackward = 1, kOptimize = 2, kRemoteCall = 4, kDistribute = 8, kLearningRate = 16 };
  if (bits < 0) return Op::ROLE_UNSPECIFIED;
  if ((bits & kLearningRate) != 0) return Op::LEARNING_RATE;
  if ((bits & (kOptimize | kRemoteCall | kDistribute)) != 0) return Op::OPTIMIZER;
  return (bits & kBackward) != 0 ? Op::BACKWARD : Op::FORWARD;
}

absl::Status ParseProgramDesc(const InputFile& file, ProgramDesc& desc, Findings& findings) {
  WireReader reader(file);
  for (int64_t offset = 0; offset < file.size();) {
    ASSIGN_OR_RETURN(const WireField field, reader.FieldAt(offset, file.size()));
    offset = field.whole.end();
  }
  ASSIGN_OR_RETURN(const std::string bytes, file.Read(file.whole()));
  if (!desc.ParseFromString(bytes)) return Error("it starts as a Paddle ProgramDesc does, but is damaged");
  return CheckVersion(desc, file.name(), findings);
}

absl::Status ToProgram(const ProgramDesc& desc, const Scopes& scopes, Program& program, Findings& findings) {
  program.set_dialect(Program::PADDLE);
  Converter converter(desc, scopes);
  converter.Convert(program);
  {
    ASSIGN_OR_RETURN(const ProgramIndex index, ValidateProgram(program));
    if (std::ranges::any_of(index.values(), std::not_fn(&ValueNode::declared))) {
      return Error("a variable that holds feeds or fetches is used as a tensor");
    }
    SettleUnwrittenValues(scopes, index, program);
    LinkOptimizerOperands(ProgramDescOps(), index, program);
  }
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  InferRoles(ForwardPass::kAsMarked, index, program);
  const bool marks_parameters = std::ranges::any_of(scopes.variables(), [](const Scopes::Variable& variable) {
    return variable.desc != nullptr && variable.desc->has_is_parameter();
  });
  if (!marks_parameters) GuessParameters(index, program, findings);
  if (!converter.has_roles()) InferRoles(ForwardPass::kBehindInputs, index, program);
  return absl::OkStatus();
}

absl::Status ImportProgramDesc(const InputFile& file, Program& program, Findings& findings) {
  ProgramDesc desc;
  RETURN_IF_ERROR(ParseProgramDesc(file, desc, findings));
  ASSIGN_OR_RETURN(const Scopes scopes, Scopes::Build(desc));
  RETURN_IF_ERROR(ToProgram(desc, scopes, program, findings));
  ProgramDescOps().NoteUnknownOps(program, findings);
  ASSIGN_OR_RETURN(*program.mutable_source(), DescribeSource(file, Source::PADDLE_PROGRAM_DESC));
  return Weights::Attach(file, program, findings).status();
}

}  // namespace preflight::paddle_format
