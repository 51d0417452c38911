#include "lib/formats/pir/import.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/common/optimizer_links.h"
#include "lib/formats/common/source.h"
#include "lib/formats/paddle/desc_attributes.h"
#include "lib/formats/paddle/desc_import.h"
#include "lib/formats/paddle/op_tables.h"
#include "lib/formats/paddle/weights.h"
#include "lib/formats/pir/encoding.h"
#include "lib/program/roles.h"
#include "lib/program/validate.h"
#include "re2/re2.h"

namespace preflight::pir_format {
namespace {

using paddle_format::PirOps;

constexpr std::string_view kScopeAttribute = "struct_name";

// There is one number, which so far has gone up for changes to single ops, and never for one to the layout.
absl::Status CheckVersion(const Json& base, const std::string& file, Findings& findings) {
  constexpr int64_t kNewestKnown = 4;
  constexpr int64_t kNewestRead = 9;
  if (base["magic"].text() != "pir")
    return Error("its magic is ", Printable(base["magic"].Print()), ", and that of Paddle's PIR is \"pir\"");
  const std::optional<int64_t> version = base["version"].AsInt();
  if (!version || *version < 0 || *version > kNewestRead) {
    return Error("it has PIR version ", Printable(base["version"].Print()),
                 ", and this release reads the versions up to ", kNewestRead);
  }
  if (*version > kNewestKnown) {
    findings.Warning("newer-version", file, " has PIR version ", *version, ", and the newest that is known is ",
                     kNewestKnown, "; what is new in it is kept, but not understood");
  }
  return absl::OkStatus();
}

std::string_view NameGivenBy(const Json& source) {
  if (source["#"].text() == kParameterOp) return source["A"].At(kParameterName).text();
  if (DefinesValue(source)) return FindAttr(source["A"], "name").text();
  Op op;
  ImportOpName(source["#"].text(), op);
  const std::string_view attribute = PirOps().Of(op).result_name;
  return attribute.empty() ? std::string_view() : FindAttr(source["A"], attribute).text();
}

void ImportParameter(const Json& source, Value& value) {
  const Json& attributes = source["A"];
  Parameter& parameter = *value.mutable_parameter();
  parameter.set_is_distributed(attributes.At(kIsDistributed).IsTrue());
  parameter.set_need_clip(attributes.At(kNeedClip).IsTrue());
  for (const char* list : {"DA", "QA"}) {
    for (const Json& entry : source[list].items()) *parameter.add_attributes() = ImportAttr(entry);
  }
  const Json& flags = source["OA"];
  if (flags.items().empty()) return;
  if (!flags.At(kPersistable).IsTrue()) value.set_checkpointed(false);
  value.set_stop_gradient(flags.At(kStopGradient).IsTrue());
  parameter.set_trainable(flags.At(kTrainable).IsTrue());
}

// Names are global in Paddle, so a value that has one is declared in the outermost block.
class Converter {
 public:
  explicit Converter(Program& program) : program_(program) {}

  absl::StatusOr<Origins> Convert(const Json& block) && {
    CollectNames(block, 0);
    AdoptFetchNames(block);
    RETURN_IF_ERROR(AddBlock(block, program_, 0));
    std::ranges::stable_sort(fetched_, {}, &Fetched::first);
    for (const auto& [column, name] : fetched_) program_.add_outputs(name);
    return std::move(origins_);
  }

 private:
  using Fetched = std::pair<int64_t, std::string>;

  void CollectNames(const Json& block, int depth) {
    for (const Json& argument : block["kwargs"].items()) ++name_counts_[argument["key"].text()];
    for (const Json& op : block["ops"].items()) {
      ++name_counts_[NameGivenBy(op)];
      for (const Json& result : ResultsOf(op)) {
        constexpr int64_t kRoomToCountOn = int64_t{1} << 62;
        origins_.last_id = std::clamp(result["%"].AsInt().value_or(0), origins_.last_id, kRoomToCountOn);
      }
      for (const Json& region : op["regions"].items()) {
        if (depth < kMaxBlockDepth) CollectNames(region["blocks"].At(0), depth + 1);
      }
    }
  }

  void AdoptFetchNames(const Json& block) {
    for (const Json& op : block["ops"].items()) {
      const std::string_view name = NameGivenBy(op);
      if (op["#"].text() != kFetchOp || name.empty() || name_counts_[name] > 1) continue;
      fetch_names_.emplace(op["I"].At(0)["%"].AsInt().value_or(0), name);
    }
  }

  Value& Declare(std::string_view name, Origins::Origin origin, Program& block) {
    Value& value = *block.add_values();
    value.set_name(name);
    value.set_source_index(std::ssize(values_));
    ImportType(*origin.type, value);
    origins_.values.push_back(origin);
    values_.push_back(&value);
    by_name_[value.name()] = &value;
    return value;
  }

  // `name` is empty for a value that is only a number.
  absl::StatusOr<Value*> Define(const Json& id_json, const Json& type, std::string_view name, Program& block) {
    const int64_t id = id_json.AsInt().value_or(0);
    if (id == 0 || origins_.by_id.contains(id))
      return Error("the id ", Printable(id_json.Print()), " is not that of a new value");
    Value* value = nullptr;
    if (!name.empty()) {
      const auto found = by_name_.find(name);
      value = found != by_name_.end() ? found->second : &Declare(name, {id, &type}, program_);
    } else if (const auto fetched = fetch_names_.find(id); fetched != fetch_names_.end()) {
      value = &Declare(fetched->second, {id, &type}, block);
    } else {
      std::string number = absl::StrCat("%", id);
      while (name_counts_.contains(number)) number += '\'';
      value = &Declare(number, {id, &type}, block);
    }
    origins_.by_id[id] = value->source_index();
    return value;
  }

  // Null for an omitted operand.
  absl::StatusOr<const Value*> Read(const Json& operand) const {
    const std::optional<int64_t> id = operand["%"].AsInt();
    if (id == 0 || (id && omitted_.contains(*id))) return nullptr;
    const auto found = origins_.by_id.find(id.value_or(0));
    if (found == origins_.by_id.end())
      return Error("it reads the value ", Printable(operand["%"].Print()), ", which no earlier op makes");
    return values_[found->second];
  }

  absl::Status AddBlock(const Json& source, Program& block, int depth) {
    if (depth > kMaxBlockDepth) return Error("blocks nest more than ", kMaxBlockDepth, " deep");
    if (!source["ops"].is_array()) return Error("a block has no list of ops");
    for (const Json& argument : source["args"].items()) {
      ASSIGN_OR_RETURN(const Value* value, Define(argument["#"], argument["TT"], "", block));
      block.add_inputs(value->name());
    }
    for (const Json& argument : source["kwargs"].items()) {
      if (argument["key"].text().empty()) continue;
      ASSIGN_OR_RETURN(const Value* value, Define(argument["#"], argument["TT"], argument["key"].text(), block));
      AddInput(*value);
    }
    const std::vector<Json>& ops = source["ops"].items();
    for (int position = 0; position < std::ssize(ops); ++position) {
      if (const absl::Status status = AddOp(ops[position], position, block, depth); !status.ok()) {
        return At(absl::StrCat("op ", position, " (", Printable(ops[position]["#"].text()), ")"), status);
      }
    }
    return absl::OkStatus();
  }

  void AddInput(const Value& value) {
    if (inputs_.insert(&value).second) program_.add_inputs(value.name());
  }

  absl::Status AddDefinition(const Json& source, Program& block) {
    const std::string_view name = NameGivenBy(source);
    if (name.empty() || ResultsOf(source).size() != 1) return Error("it needs a name and one result");
    const Json& result = ResultsOf(source)[0];
    const bool is_new = !by_name_.contains(name);
    ASSIGN_OR_RETURN(Value* const value, Define(result["%"], result["TT"], name, block));
    if (!is_new) return absl::OkStatus();
    if (source["#"].text() == kParameterOp) {
      ImportParameter(source, *value);
      return absl::OkStatus();
    }
    if (const std::optional<bool> stop = ResultFlag(source, "stop_gradient", 0)) value->set_stop_gradient(*stop);
    value->set_persistent(ResultFlag(source, "persistable", 0).value_or(false));
    if (!value->persistent()) AddInput(*value);
    return absl::OkStatus();
  }

  absl::Status AddOp(const Json& source, int position, Program& block, int depth) {
    if (DefinesValue(source)) return AddDefinition(source, block);
    Op op;
    ImportOpName(source["#"].text(), op);
    op.set_source_index(position);
    const Value* first = nullptr;
    for (const Json& operand : source["I"].items()) {
      ASSIGN_OR_RETURN(const Value* value, Read(operand));
      if (op.inputs().empty()) first = value;
      op.add_inputs()->set_value(value == nullptr ? "" : value->name());
    }
    if (source["#"].text() == kYieldOp && depth > 0) {
      for (const Operand& operand : op.inputs()) {
        if (!operand.value().empty()) block.add_outputs(operand.value());
      }
      return absl::OkStatus();
    }
    const std::string_view given_name = NameGivenBy(source);
    if (source["#"].text() == kFetchOp && depth == 0 && first != nullptr) {
      fetched_.emplace_back(FindAttr(source["A"], "col").AsInt().value_or(0), given_name);
      if (first->name() == given_name) return Absorb(source, *first);
    }
    for (const Json& entry : source["A"].items()) {
      if (!StaysInSource(entry["N"].text(), op)) *op.add_attributes() = ImportAttr(entry);
    }
    op.set_module(paddle_format::ModuleOfScope(FindAttr(source["A"], kScopeAttribute).text()));
    op.set_role(paddle_format::RoleOfBits(FindAttr(source["A"], "op_role").AsInt().value_or(-1)));
    RETURN_IF_ERROR(AddRegions(source, op, depth));
    RETURN_IF_ERROR(given_name.empty() || first == nullptr ? AddResults(source, op, block)
                                                           : AddName(source, *first, op));
    AddMembers(op);
    PirOps().Apply(op);
    FollowLists(source, op);
    *block.add_ops() = std::move(op);
    return absl::OkStatus();
  }

  // The result of a fetch is the value that it fetches.
  absl::Status Absorb(const Json& fetch, const Value& value) {
    origins_.by_fetch[&fetch] = value.source_index();
    for (const Json& result : ResultsOf(fetch))
      origins_.by_id.emplace(result["%"].AsInt().value_or(0), value.source_index());
    return absl::OkStatus();
  }

  absl::Status AddRegions(const Json& source, Op& op, int depth) {
    const std::vector<Json>& regions = source["regions"].items();
    for (int position = 0; position < std::ssize(regions); ++position) {
      const std::vector<Json>& blocks = regions[position]["blocks"].items();
      if (blocks.size() > 1) return Error("a region has several blocks, which Paddle's own ops never have");
      if (blocks.empty()) continue;
      Program& block = *op.add_blocks();
      block.set_source_index(position);
      RETURN_IF_ERROR(AddBlock(blocks[0], block, depth + 1));
    }
    return absl::OkStatus();
  }

  absl::Status AddResults(const Json& source, Op& op, Program& block) {
    for (const Json& result : ResultsOf(source)) {
      const size_t position = op.outputs_size();
      Result& added = *op.add_outputs();
      if (IsOmitted(result["TT"])) {
        omitted_.insert(result["%"].AsInt().value_or(0));
        continue;
      }
      ASSIGN_OR_RETURN(Value* const value, Define(result["%"], result["TT"], "", block));
      added.set_value(value->name());
      if (const std::optional<bool> stop = ResultFlag(source, "stop_gradient", position))
        value->set_stop_gradient(*stop);
    }
    return absl::OkStatus();
  }

  // A new name is a second one for the operand. A name that exists is a variable, which the op stores into.
  absl::Status AddName(const Json& source, const Value& operand, Op& op) {
    const std::string_view name = NameGivenBy(source);
    op.add_outputs()->set_value(name);
    if (by_name_.contains(name)) {
      if (name != operand.name()) op.mutable_outputs(0)->set_copy_of(operand.name());
    } else {
      Declare(name, {0, origins_.values[operand.source_index()].type}, program_);
    }
    for (const Json& result : ResultsOf(source))
      origins_.by_id.emplace(result["%"].AsInt().value_or(0), by_name_.at(name)->source_index());
    return absl::OkStatus();
  }

  // A list has no storage, so who reads it reads its members. They follow the operands, with the list's position.
  void AddMembers(Op& op) const {
    const int operands = op.inputs_size();
    for (int position = 0; position < operands; ++position) {
      const auto list = members_.find(op.inputs(position).value());
      if (list == members_.end()) continue;
      for (const std::string& member : list->second) {
        Operand& operand = *op.add_inputs();
        operand.set_value(member);
        operand.set_slot(absl::StrCat(position));
      }
    }
  }

  void FollowLists(const Json& source, Op& op) {
    const bool is_builtin = op.domain() == "builtin";
    if (is_builtin && op.type() == "combine" && op.outputs_size() == 1 && !op.outputs(0).value().empty()) {
      by_name_.at(op.outputs(0).value())->set_size_bytes("0");
      std::vector<std::string>& members = members_[op.outputs(0).value()];
      for (size_t i = 0; i < source["I"].items().size(); ++i) members.push_back(op.inputs(static_cast<int>(i)).value());
    }
    for (int i = 0; i < op.outputs_size(); ++i) {
      Result& result = *op.mutable_outputs(i);
      const auto list = members_.find(result.alias_of());
      if (list == members_.end()) continue;
      const std::vector<std::string> members = list->second;
      if (!is_builtin || (op.type() != "split" && op.type() != "slice")) {
        members_[result.value()] = members;
        continue;
      }
      const int64_t member = op.type() == "split" ? i : FindAttr(source["A"], "index").AsInt().value_or(-1);
      if (member >= 0 && member < std::ssize(members)) result.set_alias_of(members[member]);
    }
  }

  Program& program_;
  Origins origins_;
  std::vector<Value*> values_;  // By `source_index`.
  absl::flat_hash_map<std::string, Value*> by_name_;
  absl::flat_hash_map<std::string, int> name_counts_;
  absl::flat_hash_map<int64_t, std::string> fetch_names_;
  absl::flat_hash_map<std::string, std::vector<std::string>> members_;
  absl::flat_hash_set<int64_t> omitted_;
  absl::flat_hash_set<const Value*> inputs_;
  std::vector<Fetched> fetched_;
};

}  // namespace

bool LooksLikePir(std::string_view json) {
  static constexpr LazyRE2 kStart = {R"(\s*\{\s*("base_code"|"program"\s*:\s*\{\s*"regions"))"};
  return RE2::Consume(&json, *kStart);
}

bool StaysInSource(std::string_view attribute, const Op& op) {
  const std::string_view result_name = PirOps().Of(op).result_name;
  return attribute == "op_callstack" || attribute == kScopeAttribute ||
         (!result_name.empty() && (attribute == result_name || attribute == "col"));
}

absl::StatusOr<Json> ParsePir(const InputFile& file, Findings& findings) {
  ASSIGN_OR_RETURN(DecodedText text, ReadText(file));
  ASSIGN_OR_RETURN(Json document, Json::Parse(std::move(text.utf8)));
  RETURN_IF_ERROR(CheckVersion(document["base_code"], file.name(), findings));
  return document;
}

absl::StatusOr<Origins> ToProgram(const Json& document, Program& program) {
  const Json& regions = document["program"]["regions"];
  if (regions.items().size() != 1 || regions.At(0)["blocks"].items().size() != 1) {
    return Error("a PIR program has one region of one block, and this has not");
  }
  program.set_dialect(Program::PIR);
  ASSIGN_OR_RETURN(Origins origins, Converter(program).Convert(regions.At(0)["blocks"].At(0)));
  ASSIGN_OR_RETURN(const ProgramIndex index, ValidateProgram(program));
  LinkOptimizerOperands(PirOps(), index, program);
  InferRoles(ForwardPass::kBehindInputs, index, program);
  return origins;
}

absl::Status ImportPir(const InputFile& file, Program& program, Findings& findings) {
  ASSIGN_OR_RETURN(const Json document, ParsePir(file, findings));
  RETURN_IF_ERROR(ToProgram(document, program).status());
  PirOps().NoteUnknownOps(program, findings);
  ASSIGN_OR_RETURN(*program.mutable_source(), DescribeSource(file, Source::PADDLE_PIR));
  return paddle_format::Weights::Attach(file, program, findings).status();
}

}  // namespace preflight::pir_format
