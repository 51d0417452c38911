#include "lib/program/index.h"

#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/program/value.h"

namespace preflight {

class IndexBuilder {
 public:
  explicit IndexBuilder(ProgramIndex& index) : index_(index) {}

  absl::Status AddProgram(const Program& program) {
    // Enough for a flat program of unary and binary ops, which then never has to move.
    index_.ops_.reserve(program.ops_size());
    index_.values_.reserve(std::max(program.values_size(), program.ops_size() + program.inputs_size()));
    index_.mentions_.reserve((2 * index_.values_.capacity()) + (3 * index_.ops_.capacity()));
    spelt_.reserve(index_.mentions_.capacity());

    RETURN_IF_ERROR(AddBlock({.program = &program, .label = "the program"}));
    for (const TrainingStage& stage : program.training()) {
      const BlockId algorithm = std::ssize(index_.blocks_);
      RETURN_IF_ERROR(
          AddBlock({.program = &stage.algorithm(), .parent = kOutermost, .label = "the training algorithm"}));
      RETURN_IF_ERROR(
          AddBlock({.program = &stage.initialization(), .parent = algorithm, .label = "the training initialization"}));
    }
    for (const Function& function : program.functions()) {
      RETURN_IF_ERROR(AddBlock({.program = &function.body(), .label = "function " + Quoted(function.type())}));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int kPrefetchDistance = 8;

  struct Range {
    int first;
    int end;
  };

  absl::Status AddBlock(BlockNode node) {
    const BlockId block = std::ssize(index_.blocks_);
    const Program& program = *node.program;
    const Range own = Collect(program, block);
    node.first_mention = own.first;
    node.own_mentions = own.end - own.first;
    node.names.reserve(std::max(program.values_size(), program.ops_size()));
    index_.blocks_.push_back(std::move(node));

    RETURN_IF_ERROR(Resolve(own, DECLARES, kNone));
    for (int position = 0; position < program.ops_size(); ++position) {
      RETURN_IF_ERROR(AddOp(program.ops(position), block, position));
    }
    RETURN_IF_ERROR(Resolve(own, READS, kNone));
    return Resolve(own, REFERS, kNone);
  }

  absl::Status AddOp(const Op& op, BlockId block, int position) {
    const OpId id = std::ssize(index_.ops_);
    const Range own = Collect(op, block);
    index_.ops_.push_back({.op = &op,
                           .block = block,
                           .position = position,
                           .first_mention = own.first,
                           .own_mentions = own.end - own.first});
    index_.blocks_[block].ops.push_back(id);

    RETURN_IF_ERROR(Resolve(own, READS, id));
    for (const Program& nested : op.blocks()) {
      index_.ops_[id].blocks.push_back(std::ssize(index_.blocks_));
      RETURN_IF_ERROR(AddBlock({.program = &nested, .parent = block, .owner = id}));
    }
    index_.ops_[id].all_mentions = std::ssize(index_.mentions_) - own.first;
    RETURN_IF_ERROR(Resolve(own, WRITES, id));
    return Resolve(own, REFERS, id);
  }

  Range Collect(const google::protobuf::Message& message, BlockId block) {
    const int first = std::ssize(index_.mentions_);
    ForEachName(message, [&](const NameField& place, std::string_view name) {
      index_.mentions_.push_back({.place = place, .block = block});
      spelt_.push_back(name);
    });
    return {first, static_cast<int>(index_.mentions_.size())};
  }

  absl::Status Resolve(Range range, Spelling spelling, OpId op) {
    for (int i = range.first; i < range.end; ++i) {
      Mention& mention = index_.mentions_[i];
      if (mention.place.spelling != spelling) continue;
      if (spelling == DECLARES && i + kPrefetchDistance < range.end) {
        index_.blocks_[mention.block].names.prefetch(spelt_[i + kPrefetchDistance]);
      }
      if (const absl::Status status = ResolveOne(mention, spelt_[i], op); !status.ok()) {
        return At(op == kNone ? index_.DescribeBlock(mention.block) : index_.DescribeOp(op), status);
      }
    }
    return absl::OkStatus();
  }

  absl::Status ResolveOne(Mention& mention, std::string_view name, OpId op) {
    if (name.empty()) return Error("there is an empty name in ", mention.place.field->name());
    if (mention.place.spelling == DECLARES) return Declare(mention, name);
    mention.value = Lookup(mention, name);
    if (mention.writes()) {
      if (mention.value == kNone) mention.value = FindOrAdd(mention.block, name);
      ValueNode& value = index_.values_[mention.value];
      if (value.writes++ == 0) value.first_writer = op;
      value.last_writer = op;
      return absl::OkStatus();
    }
    if (mention.value != kNone && (!mention.reads() || HasContent(index_.values_[mention.value]))) {
      return absl::OkStatus();
    }
    return Dangling(mention, name, op);
  }

  // Programs mostly write their values, and read their weights, in the order in which they list them, and read what
  // they have just written. Trying those first spares a cache miss once the table of names is large.
  ValueId Lookup(const Mention& mention, std::string_view name) {
    const auto is_it = [&](ValueId id) {
      return id >= 0 && id < std::ssize(index_.values_) && index_.values_[id].block == mention.block &&
             index_.values_[id].name == name;
    };
    if (!mention.writes() && is_it(last_written_)) return last_written_;
    ValueId& last = mention.writes() ? last_written_ : last_unwritten_;
    const ValueId value = is_it(last + 1) ? last + 1 : index_.Find(mention.block, name);
    if (value != kNone && (mention.writes() || index_.values_[value].writes == 0)) last = value;
    return value;
  }

  static bool HasContent(const ValueNode& value) {
    const Value& facts = *value.facts;
    return value.writes > 0 || value.is_input || IsPersistent(facts) || !facts.alias_of().empty() || facts.implicit();
  }

  absl::Status Declare(Mention& mention, std::string_view name) {
    mention.value = FindOrAdd(mention.block, name);
    ValueNode& value = index_.values_[mention.value];
    const auto* facts = google::protobuf::DynamicCastMessage<Value>(mention.place.message);
    if (facts != nullptr ? value.declared() : value.is_input) {
      return Error(Quoted(name), " is listed twice in ", facts != nullptr ? "values" : "inputs");
    }
    if (facts != nullptr) {
      value.facts = facts;
    } else {
      value.is_input = true;
    }
    return absl::OkStatus();
  }

  ValueId FindOrAdd(BlockId block, std::string_view name) {
    const auto [entry, added] = index_.blocks_[block].names.try_emplace(name, index_.values_.size());
    if (added) {
      index_.values_.push_back({.name = name, .block = block});
      index_.blocks_[block].values.push_back(entry->second);
    }
    return entry->second;
  }

  absl::Status Dangling(const Mention& mention, std::string_view name, OpId op) const {
    const std::string use = mention.reads() && op != kNone
                                ? absl::StrCat("it reads ", Quoted(name))
                                : absl::StrCat(mention.place.field->name(), " names ", Quoted(name));
    if (op != kNone) {
      const auto& ops = index_.blocks_[mention.block].program->ops();
      for (int later = index_.ops_[op].position; later < ops.size(); ++later) {
        for (const Result& result : ops[later].outputs()) {
          if (result.value() != name) continue;
          return Error(use, " before op ", later, " (", OpLabel(ops[later]),
                       ") writes it; ops must be listed in the order in which they run");
        }
      }
    }
    if (mention.value != kNone) return Error(use, ", which is no input, has no data, and is written by no earlier op");
    return Error(use, ", and there is no such value", index_.SuggestName(mention.block, name));
  }

  ProgramIndex& index_;
  ValueId last_written_ = kNone;
  ValueId last_unwritten_ = kNone;
  std::vector<std::string_view> spelt_;  // For each mention.
};

absl::StatusOr<ProgramIndex> ProgramIndex::Build(const Program& program) {
  ProgramIndex index;
  RETURN_IF_ERROR(IndexBuilder(index).AddProgram(program));
  return index;
}

absl::Span<const Mention> ProgramIndex::OwnMentions(OpId op) const {
  return absl::MakeSpan(mentions_).subspan(ops_[op].first_mention, ops_[op].own_mentions);
}

absl::Span<const Mention> ProgramIndex::AllMentions(OpId op) const {
  return absl::MakeSpan(mentions_).subspan(ops_[op].first_mention, ops_[op].all_mentions);
}

absl::Span<const Mention> ProgramIndex::BlockMentions(BlockId block) const {
  return absl::MakeSpan(mentions_).subspan(blocks_[block].first_mention, blocks_[block].own_mentions);
}

ValueId ProgramIndex::Find(BlockId block, std::string_view name) const {
  for (; block != kNone; block = blocks_[block].parent) {
    if (const auto found = blocks_[block].names.find(name); found != blocks_[block].names.end()) return found->second;
  }
  return kNone;
}

std::string ProgramIndex::SuggestName(BlockId block, std::string_view name) const {
  std::vector<std::string_view> visible;
  for (; block != kNone; block = blocks_[block].parent) {
    for (const ValueId value : blocks_[block].values) visible.push_back(values_[value].name);
  }
  return DidYouMean(name, visible);
}

std::string ProgramIndex::DescribeOp(OpId op) const {
  const OpNode& node = ops_[op];
  return absl::StrCat("op ", node.position, " (", OpLabel(*node.op), ")",
                      node.block == kOutermost ? "" : " in " + DescribeBlock(node.block));
}

std::string ProgramIndex::DescribeBlock(BlockId block) const {
  const BlockNode& node = blocks_[block];
  if (node.owner == kNone) return node.label;
  const std::string& slot = node.program->slot();
  return absl::StrCat(slot.empty() ? "a block" : Quoted(slot), " of ", DescribeOp(node.owner));
}

std::string ProgramIndex::DescribeOrigin(ValueId value) const {
  const ValueNode& node = values_[value];
  const bool is_weight = node.facts->has_data() || node.facts->has_parameter();
  if (!is_weight && !node.is_input && node.writes > 0) return "the result of " + DescribeOp(node.first_writer);
  return absl::StrCat(is_weight       ? "a weight"
                      : node.is_input ? "an input"
                                      : "a value",
                      " of ", DescribeBlock(node.block));
}

std::string OpLabel(const Op& op) {
  return op.name().empty() ? Printable(op.type()) : absl::StrCat(Printable(op.type()), " ", Quoted(op.name()));
}

const Attribute* FindAttribute(const Op& op, std::string_view name) {
  const auto found = std::ranges::find(op.attributes(), name, &Attribute::name);
  return found == op.attributes().end() ? nullptr : &*found;
}

void ReadEachBlock(const Program& program, absl::FunctionRef<void(const Program&)> visit) {
  ForEachBlock(const_cast<Program&>(program), visit);
}

void ForEachBlock(Program& program, absl::FunctionRef<void(Program&)> visit) {
  visit(program);
  for (Op& op : *program.mutable_ops()) {
    for (Program& block : *op.mutable_blocks()) ForEachBlock(block, visit);
  }
  for (TrainingStage& stage : *program.mutable_training()) {
    if (stage.has_algorithm()) ForEachBlock(*stage.mutable_algorithm(), visit);
    if (stage.has_initialization()) ForEachBlock(*stage.mutable_initialization(), visit);
  }
  for (Function& function : *program.mutable_functions()) {
    if (function.has_body()) ForEachBlock(*function.mutable_body(), visit);
  }
}

}  // namespace preflight
