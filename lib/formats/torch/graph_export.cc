#include "lib/formats/torch/graph_export.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/common/op_table.h"
#include "lib/formats/torch/arguments.h"
#include "lib/program/value.h"

namespace preflight::torch_format {
namespace {

// What the code that torch generates for a graph needs.
constexpr std::string_view kReserved = "self torch pytree fx_pytree device inf nan NoneType";
// These, torch renames when it loads a node, but not an input.
constexpr std::string_view kBuiltins =
    "abs all any ascii bin bool bytes callable chr compile complex dict dir divmod enumerate eval exec exit filter "
    "float format getattr hash help hex id input int iter len list map max min next object oct open ord pow print "
    "property quit range repr reversed round set slice sorted str sum super tuple type vars zip";

std::string Identifier(std::string_view name, bool is_input) {
  std::string identifier(name);
  std::ranges::replace_if(identifier, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  // Inside a class, Python changes a name that starts with two underscores.
  if (absl::ascii_isdigit(identifier[0]) || identifier.starts_with("__")) identifier.insert(0, "v");
  return ListHas(kPythonKeywords, identifier) || ListHas(kReserved, identifier) ||
                 (!is_input && ListHas(kBuiltins, identifier))
             ? identifier + "_1"
             : identifier;
}

// Gives the names in `argument` to the next of `names`.
template <typename Iterator, typename Spell>
absl::Status Respell(Json& argument, Iterator& next, Iterator end, Spell spell) {
  for (Json* name : NamesIn(argument)) {
    if (next == end) return Error("it has fewer values than in the source");
    *name = Json::String(spell(*next++));
  }
  return absl::OkStatus();
}

}  // namespace

GraphBuilder::GraphBuilder(ExportContext& context, BlockId block, const Program& original, const Json& source)
    : context_(context), block_(block), original_(original), source_(source) {
  absl::flat_hash_map<std::string_view, const Value*> by_name;
  for (const Value& value : original.values()) {
    originals_[context.source_names[value.source_index()]] = by_name[value.name()] = &value;
    if (!value.alias_of().empty()) same_as_[value.name()] = by_name[value.alias_of()];
  }
  for (const Op& op : original.ops()) {
    for (const Result& result : op.outputs()) {
      const std::string& origin = result.view() || result.alias_of().empty() ? result.copy_of() : result.alias_of();
      if (!origin.empty()) same_as_[result.value()] = by_name[origin];
    }
  }
  ChooseNames();
}

// A value that was not renamed keeps its name, and the others avoid those.
void GraphBuilder::ChooseNames() {
  absl::flat_hash_set<std::string> taken;
  std::vector<const ValueNode*> renamed;
  for (const ValueId id : context_.index.blocks()[block_].values) {
    const ValueNode& value = context_.index.values()[id];
    const Value* before = context_.lineage.Before(*value.facts);
    if (before == nullptr || before->name() != value.name) {
      renamed.push_back(&value);
    } else {
      taken.insert(graph_names_[value.name] = context_.source_names[before->source_index()]);
    }
  }
  for (const Json& node : source_["nodes"].items()) {
    if (node["name"].text() != OnlyName(node["outputs"])) taken.insert(node["name"].text());
  }
  // A name that can stay as it is goes first.
  std::ranges::stable_partition(renamed, [](const ValueNode* value) {
    return !IsPersistent(*value->facts) && Identifier(value->name, value->is_input) == value->name;
  });
  for (const ValueNode* value : renamed) {
    const Value& facts = *value->facts;
    const char* prefix = facts.has_parameter() ? "p_" : IsPersistent(facts) ? "b_" : "";
    const std::string wanted = Identifier(absl::StrCat(prefix, value->name), value->is_input);
    std::string name = wanted;
    for (int number = 1; !taken.insert(name).second; ++number) name = absl::StrCat(wanted, "_", number);
    if (!IsPersistent(facts)) context_.stored_names[value->name] = name;
    graph_names_[value->name] = std::move(name);
  }
  for (const Value& value : context_.index.blocks()[block_].program->values()) {
    if (value.has_source_index())
      heirs_[context_.source_names[value.source_index()]].push_back(GraphName(value.name()));
  }
}

const std::string& GraphBuilder::GraphName(std::string_view name) const {
  const auto found = graph_names_.find(name);
  return found == graph_names_.end() ? Value::default_instance().name() : found->second;
}

const Value* GraphBuilder::Original(std::string_view source_name) const {
  const auto found = originals_.find(source_name);
  return found == originals_.end() ? nullptr : found->second;
}

const Value* GraphBuilder::Successor(const Value* original) const {
  while (original != nullptr && context_.lineage.After(*original) == nullptr) {
    const auto origin = same_as_.find(original->name());
    original = origin == same_as_.end() ? nullptr : origin->second;
  }
  return original == nullptr ? nullptr : context_.lineage.After(*original);
}

absl::StatusOr<Json> GraphBuilder::ArgumentFor(std::string_view name) const {
  const Value& facts = *context_.index.values()[context_.index.Find(block_, name)].facts;
  const Json graph_name = Json::String(GraphName(name));
  const std::string_view source_name =
      facts.has_source_index() ? context_.source_names[facts.source_index()] : std::string_view();
  if (!source_["tensor_values"][source_name].is_null())
    return Json::Object({{"as_tensor", Json::Object({{"name", graph_name}})}});
  for (const std::string kind : {"int", "bool", "float"}) {
    if (source_["sym_" + kind + "_values"][source_name].is_null()) continue;
    return Json::Object({{"as_sym_" + kind, Json::Object({{"as_name", graph_name}})}});
  }
  return Error(Quoted(name), " is not a tensor or a number of the source");
}

absl::StatusOr<Json> GraphBuilder::Build() {
  std::vector<Json> nodes;
  for (const OpId op : context_.index.blocks()[block_].ops) {
    absl::StatusOr<Json> node = BuildNode(context_.index.ops()[op]);
    if (!node.ok()) return At(context_.index.DescribeOp(op), node.status());
    nodes.push_back(*std::move(node));
  }
  Json graph = Json::Object();
  for (size_t i = 0; i < source_.keys().size(); ++i) {
    const std::string& key = source_.keys()[i];
    const Json& member = source_.At(i);
    if (std::ranges::count(kValueTables, key) == 0) {
      graph.Add(key, key == "nodes" ? Json() : member);
      continue;
    }
    Json table = Json::Object();
    for (size_t row = 0; row < member.keys().size(); ++row) {
      for (const std::string& name : heirs_[member.keys()[row]]) {
        Json meta = member.At(row);
        for (Json* own_name : NamesIn(meta)) *own_name = Json::String(name);
        table.Add(name, std::move(meta));
      }
    }
    graph.Add(key, std::move(table));
  }
  graph.Edit("nodes") = Json::Array(std::move(nodes));
  return graph;
}

absl::StatusOr<Json> GraphBuilder::BuildNode(const OpNode& node) {
  const Op& op = *node.op;
  if (!op.has_source_index() || op.source_index() >= original_.ops_size()) {
    return Error("it is not a node of the source, and those of a .pt2 cannot be added");
  }
  const Op& before = original_.ops(op.source_index());
  const Json& source = source_["nodes"].At(op.source_index());
  Json built = source;
  if (ExportTarget(op) != ExportTarget(before)) built.Edit("target") = Json::String(ExportTarget(op));
  RETURN_IF_ERROR(BuildInputs(node, before, source, built));

  // An op that has taken another's place may have fewer results.
  std::vector<Json>& outputs = built.Edit("outputs").items();
  if (op.type() != before.type() && std::ssize(outputs) == before.outputs_size() &&
      op.outputs_size() < before.outputs_size()) {
    outputs.resize(op.outputs_size());
  }
  const std::vector<Json*> names = NamesIn(built.Edit("outputs"));
  if (std::ssize(names) != op.outputs_size()) return Error("its results cannot change in number");
  for (int i = 0; i < op.outputs_size(); ++i) {
    const std::string& name = GraphName(op.outputs(i).value());
    if (name.empty()) return Error("each of its results must be a value of its own graph");
    const ValueId value = context_.index.Find(block_, op.outputs(i).value());
    if (!context_.index.values()[value].facts->has_source_index()) heirs_[names[i]->text()].push_back(name);
    *names[i] = Json::String(name);
  }
  if (!names.empty() && source["name"].text() == OnlyName(source["outputs"])) built.Edit("name") = Json(*names[0]);
  return built;
}

absl::Status GraphBuilder::BuildInputs(const OpNode& node, const Op& before, const Json& source, Json& built) {
  const Op& op = *node.op;
  if (op.inputs_size() != before.inputs_size() || op.blocks_size() != before.blocks_size()) {
    return Error("its operands and blocks cannot change in number");
  }
  for (const Operand& operand : op.inputs()) {
    if (GraphName(operand.value()).empty()) return Error("each of its operands must be a value of its own graph");
  }
  std::vector<Json> inputs;
  absl::flat_hash_set<std::string> constants;
  auto operand = op.inputs().begin();
  int block = 0;
  for (size_t position = 0; position < source["inputs"].items().size(); ++position) {
    Json input = source["inputs"].At(position);
    const std::optional<Attribute> was = ImportConstant(input, position);
    const Attribute* attribute = FindAttribute(op, was ? was->name() : input["name"].text());
    Json& argument = input.Edit("arg");
    if (was && attribute == nullptr && NamesIn(argument).empty()) continue;
    if (attribute != nullptr) constants.insert(attribute->name());
    if (attribute != nullptr && !(was && SameAttribute(*attribute, *was))) {
      RETURN_IF_ERROR(At("attribute " + Quoted(attribute->name()), UpdateConstant(*attribute, argument)));
    }
    RETURN_IF_ERROR(
        Respell(argument, operand, op.inputs().end(), [&](const Operand& read) { return GraphName(read.value()); }));
    if (KindOf(argument) == "as_graph") {
      Json& graph = argument.items()[0].Edit("graph");
      ASSIGN_OR_RETURN(graph, BuildBlock(node.blocks[block], before.blocks(block), graph));
      ++block;
    }
    inputs.push_back(std::move(input));
  }
  for (const Attribute& attribute : op.attributes()) {
    constexpr int kByKeyword = 2;
    if (constants.contains(attribute.name())) continue;
    inputs.push_back(
        Json::Object({{"name", Json::String(attribute.name())}, {"arg", {}}, {"kind", Json::Int(kByKeyword)}}));
    RETURN_IF_ERROR(At("attribute " + Quoted(attribute.name()), UpdateConstant(attribute, inputs.back().Edit("arg"))));
  }
  built.Edit("inputs") = Json::Array(std::move(inputs));
  return absl::OkStatus();
}

absl::StatusOr<Json> GraphBuilder::BuildBlock(BlockId block, const Program& original, const Json& source) {
  GraphBuilder inner(context_, block, original, source);
  ASSIGN_OR_RETURN(Json graph, inner.Build());
  const Program& program = *context_.index.blocks()[block].program;
  for (const auto& [key, names] : {std::pair("inputs", &program.inputs()), std::pair("outputs", &program.outputs())}) {
    auto next = names->begin();
    RETURN_IF_ERROR(
        Respell(graph.Edit(key), next, names->end(), [&](const std::string& name) { return inner.GraphName(name); }));
    if (next != names->end()) return Error("a block's ", key, " cannot change in number");
  }
  return graph;
}

}  // namespace preflight::torch_format
