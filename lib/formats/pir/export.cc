#include "lib/formats/pir/export.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/common/lost_facts.h"
#include "lib/formats/common/source.h"
#include "lib/formats/paddle/op_tables.h"
#include "lib/formats/paddle/weights.h"
#include "lib/formats/pir/encoding.h"
#include "lib/formats/pir/import.h"

namespace preflight::pir_format {
namespace {

constexpr std::string_view kString = "0.a_str";

Json Reference(int64_t id) { return Json::Object({{"%", Json::Int(id)}}); }

void UpdateParameter(const Value& value, Json& op) {
  const auto set = [&](std::string_view list, size_t position, bool present, bool flag) {
    if (!present || position >= op[list].items().size() || op[list].At(position).IsTrue() == flag) return;
    op.Edit(list).items()[position] = Json::Int(flag ? 1 : 0);
  };
  const Parameter& parameter = value.parameter();
  op.Edit("A").items()[kParameterName] = Json::String(value.name());
  set("A", kIsDistributed, parameter.has_is_distributed(), parameter.is_distributed());
  set("A", kNeedClip, parameter.has_need_clip(), parameter.need_clip());
  set("OA", kStopGradient, value.has_stop_gradient(), value.stop_gradient());
  set("OA", kTrainable, parameter.has_trainable(), parameter.trainable());
}

absl::Status UpdateAttrs(const Op& op, Json& attributes) {
  if (!attributes.is_array()) attributes = Json::Array();
  std::vector<Json>& entries = attributes.items();
  std::erase_if(entries, [&](const Json& entry) {
    return FindAttribute(op, entry["N"].text()) == nullptr && !StaysInSource(entry["N"].text(), op);
  });
  for (const Attribute& attribute : op.attributes()) {
    const auto found =
        std::ranges::find(entries, attribute.name(), [](const Json& entry) { return entry["N"].text(); });
    if (found != entries.end() && SameAttribute(attribute, ImportAttr(*found))) continue;
    RETURN_IF_ERROR(At("attribute " + Quoted(attribute.name()),
                       UpdateAttr(attribute, found == entries.end() ? entries.emplace_back() : *found)));
  }
  return absl::OkStatus();
}

// Makes new blocks of the source's own ops, changed where the program has changed. Values keep their ids.
class Builder {
 public:
  Builder(const ProgramIndex& index, const Program& original, const Origins& origins)
      : index_(index),
        origins_(origins),
        ids_(index.values().size()),
        from_source_(origins.values.size(), kNone),
        fetched_(index.program().outputs_size()),
        last_id_(origins.last_id) {
    for (ValueId id = 0; id < std::ssize(ids_); ++id) {
      const Value& facts = *index.values()[id].facts;
      if (facts.has_source_index()) from_source_[facts.source_index()] = id;
    }
    std::vector<std::string_view> inputs_as_before;
    for (const Value& value : original.values()) {
      const ValueId now = from_source_[value.source_index()];
      if (now == kNone || !index.values()[now].is_input) continue;
      if (std::ranges::count(original.inputs(), value.name()) > 0) inputs_as_before.push_back(index.values()[now].name);
    }
    same_inputs_ = std::ranges::equal(inputs_as_before, index.program().inputs());
  }

  absl::StatusOr<Json> Build(BlockId block, const Json& source) {
    const BlockNode& node = index_.blocks()[block];
    Json built = WithoutMember(source, "ops");
    std::vector<Json> ops;
    RETURN_IF_ERROR(AddArguments(block, built));
    if (block == kOutermost && !same_inputs_) RETURN_IF_ERROR(AddNewInputs(source, ops));
    const std::vector<Json>& source_ops = source["ops"].items();
    int next = 0;
    for (const OpId id : node.ops) {
      const Op& op = *index_.ops()[id].op;
      if (!op.has_source_index() || op.source_index() >= std::ssize(source_ops) ||
          DefinesValue(source_ops[op.source_index()])) {
        return Error(index_.DescribeOp(id), ": it is not an op of the source, and PIR's cannot be added");
      }
      for (; next < op.source_index(); ++next) AddUnlisted(source_ops[next], ops);
      const absl::Status status = AddOp(index_.ops()[id], source_ops[op.source_index()], ops);
      if (!status.ok()) return At(index_.DescribeOp(id), status);
    }
    for (; next < std::ssize(source_ops); ++next) AddUnlisted(source_ops[next], ops);
    RETURN_IF_ERROR(block == kOutermost ? AddNewFetches(ops) : AddYield(block, source_ops, ops));
    built.Edit("ops") = Json::Array(std::move(ops));
    return built;
  }

  // `stored` is what reading the new document gives.
  StoredNames NamesIn(const Program& stored, const Origins& stored_origins) const {
    std::vector<std::string_view> stored_names(stored_origins.values.size());
    ReadEachBlock(stored, [&](const Program& block) {
      for (const Value& value : block.values()) stored_names[value.source_index()] = value.name();
    });
    StoredNames names;
    for (ValueId id = 0; id < std::ssize(ids_); ++id) {
      const auto found = stored_origins.by_id.find(ids_[id]);
      if (found == stored_origins.by_id.end() || named_.contains(id)) continue;
      names[index_.values()[id].name] = stored_names[found->second];
    }
    return names;
  }

 private:
  static Json WithoutMember(const Json& object, std::string_view key) {
    Json copy = Json::Object();
    for (size_t i = 0; i < object.keys().size(); ++i)
      copy.Add(object.keys()[i], object.keys()[i] == key ? Json() : object.At(i));
    return copy;
  }

  int64_t FreshId() { return ++last_id_; }

  ValueId ValueOfId(const Json& id) const {
    const auto found = origins_.by_id.find(id.AsInt().value_or(0));
    return found == origins_.by_id.end() ? kNone : from_source_[found->second];
  }

  const Json* TypeOf(ValueId value) const {
    const Value& facts = *index_.values()[value].facts;
    return facts.has_source_index() ? origins_.values[facts.source_index()].type : nullptr;
  }

  void Define(ValueId value, const Json& id) {
    if (ids_[value] == 0) ids_[value] = id.AsInt().value_or(0);
    defined_.insert(id.AsInt().value_or(0));
  }

  absl::Status AddArguments(BlockId block, Json& built) {
    const Program& program = *index_.blocks()[block].program;
    const std::vector<Json>& arguments = built["args"].items();
    if (block != kOutermost && program.inputs_size() != std::ssize(arguments))
      return Error("a block's inputs cannot change in number");
    for (int i = 0; i < std::ssize(arguments); ++i) {
      const ValueId value = block == kOutermost ? ValueOfId(arguments[i]["#"]) : index_.Find(block, program.inputs(i));
      if (value != kNone) Define(value, arguments[i]["#"]);
    }
    if (built["kwargs"].is_null()) return absl::OkStatus();
    std::vector<Json>& keywords = built.Edit("kwargs").items();
    std::erase_if(keywords, [&](const Json& argument) {
      return argument["key"].is_string() && ValueOfId(argument["#"]) == kNone;
    });
    for (Json& argument : keywords) {
      if (argument["key"].text().empty()) continue;
      const ValueId value = ValueOfId(argument["#"]);
      Define(value, argument["#"]);
      named_.insert(value);
      argument.Edit("key") = Json::String(index_.values()[value].name);
    }
    return absl::OkStatus();
  }

  void AddDefinition(ValueId value, Json op, std::vector<Json>& ops) {
    const Value& facts = *index_.values()[value].facts;
    Define(value, ResultsOf(op)[0]["%"]);
    named_.insert(value);
    if (op["#"].text() == kParameterOp) {
      UpdateParameter(facts, op);
    } else {
      SetAttr(op.Edit("A"), "name", kString, Json::String(facts.name()));
      if (facts.has_stop_gradient()) SetResultFlag(op, "stop_gradient", 0, facts.stop_gradient());
      const auto& inputs = index_.program().inputs();
      if (!same_inputs_ && !FindAttr(op["A"], "col").is_null()) {
        SetAttr(op.Edit("A"), "col", "0.a_i32", Json::Int(std::ranges::find(inputs, facts.name()) - inputs.begin()));
      }
    }
    ops.push_back(std::move(op));
  }

  // Paddle takes the order of the inputs from that of their ops.
  absl::Status AddNewInputs(const Json& source, std::vector<Json>& ops) {
    for (const std::string& name : index_.program().inputs()) {
      const ValueId value = index_.Find(kOutermost, name);
      if (ids_[value] != 0) continue;
      const auto defines = [&](const Json& op) {
        return DefinesValue(op) && ValueOfId(ResultsOf(op)[0]["%"]) == value;
      };
      if (const auto op = std::ranges::find_if(source["ops"].items(), defines); op != source["ops"].items().end()) {
        AddDefinition(value, *op, ops);
        continue;
      }
      ASSIGN_OR_RETURN(Json op, At("input " + Quoted(name),
                                   MakeDataOp(FreshId(), TypeOf(value) != nullptr ? *TypeOf(value) : Json())));
      AddDefinition(value, std::move(op), ops);
    }
    return absl::OkStatus();
  }

  // For an op of the source that a Job has in another form.
  void AddUnlisted(const Json& source, std::vector<Json>& ops) {
    if (DefinesValue(source)) {
      const Json& id = ResultsOf(source)[0]["%"];
      const ValueId value = ValueOfId(id);
      if (value != kNone && !defined_.contains(id.AsInt().value_or(0))) AddDefinition(value, source, ops);
    } else if (const auto fetch = origins_.by_fetch.find(&source); fetch != origins_.by_fetch.end()) {
      const ValueId value = from_source_[fetch->second];
      Json op = source;
      if (value != kNone && ids_[value] != 0 && UpdateFetch(value, op)) ops.push_back(std::move(op));
    }
  }

  // False if the value is no output that still needs a fetch.
  bool UpdateFetch(ValueId value, Json& op) {
    const std::string_view name = index_.values()[value].name;
    int column = 0;
    while (column < std::ssize(fetched_) && (fetched_[column] || index_.program().outputs(column) != name)) ++column;
    if (column == std::ssize(fetched_)) return false;
    fetched_[column] = true;
    named_.insert(value);
    op.Edit("I") = Json::Array({Reference(ids_[value])});
    SetAttr(op.Edit("A"), "name", kString, Json::String(name));
    SetAttr(op.Edit("A"), "col", "0.a_i32", Json::Int(column));
    return true;
  }

  // Paddle takes the order of the outputs from that of their ops too.
  absl::Status AddNewFetches(std::vector<Json>& ops) {
    for (int column = 0; column < std::ssize(fetched_); ++column) {
      if (fetched_[column]) continue;
      const std::string& name = index_.program().outputs(column);
      const ValueId value = index_.Find(kOutermost, name);
      if (ids_[value] == 0 || TypeOf(value) == nullptr || (*TypeOf(value))["#"].text() == "0.t_vec") {
        return Error("output ", Quoted(name), ": only a tensor of the source can be an output");
      }
      Json op = Json::Object({{"#", Json::String(kFetchOp)},
                              {"A", Json::Array()},
                              {"I", {}},
                              {"O", Json::Array({Json::Object({{"%", Json::Int(FreshId())}, {"TT", *TypeOf(value)}})})},
                              {"OA", Json::Array()}});
      SetResultFlag(op, "persistable", 0, true);
      UpdateFetch(value, op);
      ops.push_back(std::move(op));
    }
    const auto column = [](const Json& op) {
      return op["#"].text() == kFetchOp ? FindAttr(op["A"], "col").AsInt().value_or(0) : -1;
    };
    std::vector<int64_t> columns;
    for (const Json& op : ops) {
      if (column(op) >= 0) columns.push_back(column(op));
    }
    if (!std::ranges::is_sorted(columns)) std::ranges::stable_sort(ops, {}, column);
    return absl::OkStatus();
  }

  // `before` is kept where it still means that value, or still means none.
  absl::StatusOr<Json> Operand(BlockId block, const std::string& name, const Json& before) const {
    const ValueId value = index_.Find(block, name);
    const int64_t old_id = before["%"].AsInt().value_or(0);
    if (value == kNone) return Reference(defined_.contains(old_id) && !origins_.by_id.contains(old_id) ? old_id : 0);
    if (defined_.contains(old_id) && ValueOfId(before["%"]) == value) return before;
    if (ids_[value] == 0) return Error("no op of the source makes ", Quoted(name), " before this");
    return Reference(ids_[value]);
  }

  absl::Status AddYield(BlockId block, const std::vector<Json>& source_ops, std::vector<Json>& ops) const {
    if (source_ops.empty() || source_ops.back()["#"].text() != kYieldOp) return absl::OkStatus();
    Json& yield = ops.emplace_back(source_ops.back());
    const auto& outputs = index_.blocks()[block].program->outputs();
    auto next = outputs.begin();
    for (Json& operand : yield.Edit("I").items()) {
      const bool omitted = !origins_.by_id.contains(operand["%"].AsInt().value_or(0));
      if (!omitted && next == outputs.end()) return Error("a block's outputs cannot change in number");
      ASSIGN_OR_RETURN(operand, Operand(block, omitted ? "" : *next++, operand));
    }
    return next == outputs.end() ? absl::OkStatus() : Error("a block's outputs cannot change in number");
  }

  absl::Status AddOp(const OpNode& node, const Json& source, std::vector<Json>& ops) {
    const Op& op = *node.op;
    Json built = WithoutMember(source, "regions");
    built.Edit("#") = Json::String(ExportOpName(op));
    RETURN_IF_ERROR(UpdateAttrs(op, built.Edit("A")));
    std::vector<Json> operands;
    for (const preflight::Operand& operand : op.inputs()) {
      if (!operand.slot().empty()) continue;
      ASSIGN_OR_RETURN(Json reference, Operand(node.block, operand.value(), source["I"].At(operands.size())));
      operands.push_back(std::move(reference));
    }
    built.Edit("I") = Json::Array(std::move(operands));
    RETURN_IF_ERROR(AddRegions(node, source, built));

    const std::string_view result_name = paddle_format::PirOps().Of(op).result_name;
    if (result_name.empty() || op.outputs_size() != 1) {
      RETURN_IF_ERROR(UpdateResults(node, built));
    } else {
      const ValueId value = index_.Find(node.block, op.outputs(0).value());
      if (value == kNone) return Error("it needs a result, whose name it gives");
      Define(value, built["I"].At(0)["%"]);
      named_.insert(value);
      SetAttr(built.Edit("A"), result_name, kString, Json::String(op.outputs(0).value()));
      const Json operand = built["I"];
      const bool is_fetch = built["#"].text() == kFetchOp && node.block == kOutermost;
      if (is_fetch && !UpdateFetch(value, built)) return absl::OkStatus();
      built.Edit("I") = operand;
    }
    ops.push_back(std::move(built));
    return absl::OkStatus();
  }

  absl::Status AddRegions(const OpNode& node, const Json& source, Json& built) {
    if (source["regions"].is_null())
      return node.blocks.empty() ? absl::OkStatus() : Error("PIR's blocks cannot be added");
    std::vector<Json> regions;
    for (const Json& region : source["regions"].items()) {
      regions.push_back(WithoutMember(region, "blocks"));
      regions.back().Edit("blocks") = Json::Array();
    }
    for (const BlockId block : node.blocks) {
      const Program& program = *index_.blocks()[block].program;
      const Json& source_block = source["regions"].At(program.source_index())["blocks"].At(0);
      if (!program.has_source_index() || source_block.is_null()) return Error("PIR's blocks cannot be added");
      ASSIGN_OR_RETURN(Json inner, Build(block, source_block));
      regions[program.source_index()].Edit("blocks") = Json::Array({std::move(inner)});
    }
    built.Edit("regions") = Json::Array(std::move(regions));
    return absl::OkStatus();
  }

  absl::Status UpdateResults(const OpNode& node, Json& built) {
    if (node.op->outputs_size() != std::ssize(ResultsOf(built))) return Error("its results cannot change in number");
    for (int i = 0; i < node.op->outputs_size(); ++i) {
      const Json id = ResultsOf(built)[i]["%"];
      const ValueId value = index_.Find(node.block, node.op->outputs(i).value());
      defined_.insert(id.AsInt().value_or(0));
      if (value == kNone) continue;
      ids_[value] = id.AsInt().value_or(0);
      const Value& facts = *index_.values()[value].facts;
      if (facts.has_stop_gradient()) SetResultFlag(built, "stop_gradient", i, facts.stop_gradient());
      // The id is now that of another value, as when its own has become an input.
      if (ValueOfId(id) != value) defined_.erase(ids_[value]);
    }
    return absl::OkStatus();
  }

  const ProgramIndex& index_;
  const Origins& origins_;
  std::vector<int64_t> ids_;          // For each value of the program. 0 until it is defined.
  std::vector<ValueId> from_source_;  // By `source_index`.
  std::vector<bool> fetched_;         // For each output.
  absl::flat_hash_set<int64_t> defined_;
  absl::flat_hash_set<ValueId> named_;  // The values whose names are in the file.
  int64_t last_id_;
  bool same_inputs_ = false;
};

}  // namespace

absl::Status ExportPir(const Program& program, const InputFile& source, const std::string& output_path,
                       Findings& findings) {
  Program original;
  ASSIGN_OR_RETURN(*original.mutable_source(), DescribeSource(source, Source::PADDLE_PIR));
  if (original.source().checksum() != program.source().checksum()) return SourceChanged(source.name(), "has changed");
  Findings said_at_import;
  ASSIGN_OR_RETURN(Json document, ParsePir(source, said_at_import));
  ASSIGN_OR_RETURN(const Origins origins, ToProgram(document, original));
  ASSIGN_OR_RETURN(const paddle_format::Weights weights,
                   paddle_format::Weights::Attach(source, original, said_at_import));
  RETURN_IF_ERROR(CheckIsSource(program.source(), original.source(), source.name()));

  ASSIGN_OR_RETURN(const Lineage lineage, Lineage::Build(program, original));
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  if (!program.assignments().empty() || !program.training().empty() || !program.functions().empty()) {
    return Error("PIR has no place for assignments, training stages or functions");
  }
  Builder builder(index, original, origins);
  Json& block = document.Edit("program").Edit("regions").items()[0].Edit("blocks").items()[0];
  ASSIGN_OR_RETURN(Json built, builder.Build(kOutermost, block));
  block = std::move(built);

  Program stored;
  ASSIGN_OR_RETURN(const Origins stored_origins, At("the program would not load", ToProgram(document, stored)));
  ReportLostFacts(program, stored, builder.NamesIn(stored, stored_origins), "PIR", findings);
  return weights.Export(document.Print(), program, lineage, output_path, findings);
}

}  // namespace preflight::pir_format
