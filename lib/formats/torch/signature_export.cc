#include "lib/formats/torch/signature_export.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/torch/arguments.h"
#include "lib/program/value.h"

namespace preflight::torch_format {
namespace {

// An input or an output of the graph, and what the signature says of it.
struct Port {
  Json argument;
  Json spec;
};

// PyTorch's spelling of how arguments and results nest.
constexpr std::string_view kLeaf = R"({"type": null, "context": null, "children_spec": []})";
constexpr std::string_view kNoKeywords = R"({"type": "builtins.dict", "context": "[]", "children_spec": []})";

std::string TupleOf(const std::vector<std::string_view>& members) {
  return absl::StrCat(R"({"type": "builtins.tuple", "context": "null", "children_spec": [)",
                      absl::StrJoin(members, ", "), "]}");
}

Json TreeSpec(std::string_view tree) { return Json::String(absl::StrCat("[1, ", tree, "]")); }

Port UserPort(const std::string& kind, const Json& argument) {
  return {argument, Json::Object({{kind, Json::Object({{"arg", argument}})}})};
}

class SignatureWriter {
 public:
  SignatureWriter(const ExportContext& context, const GraphBuilder& graph, Json& model)
      : context_(context),
        program_(context.index.program()),
        graph_(graph),
        model_(model),
        module_(model.Edit("graph_module")) {}

  absl::StatusOr<bool> UpdateInputs(Findings& findings) {
    std::vector<Port> ports = TakePorts("inputs", "input_specs");
    std::vector<std::string_view> inputs_as_before;
    bool all_kept = true;
    absl::flat_hash_map<std::string, std::string> renamed;
    std::erase_if(ports, [&](Port& port) {
      const std::string source_name(OnlyName(port.argument));
      const Value* original = graph_.Original(source_name);
      if (original == nullptr) return false;
      const Value* value = context_.lineage.After(*original);
      const std::string key(TargetKeyOf(port.spec));
      if (!key.empty()) state_[original->name()] = original;
      if (KindOf(port.spec) == "user_input") all_kept &= value != nullptr;
      if (value == nullptr) return true;
      Rename(*value, port);
      if (!key.empty()) port.spec.items()[0].Edit(key) = Json::String(value->name());
      if (KindOf(port.spec) != "user_input") return false;
      inputs_as_before.push_back(value->name());
      if (source_name != graph_.GraphName(value->name())) renamed[source_name] = graph_.GraphName(value->name());
      return false;
    });
    const bool same = all_kept && std::ranges::equal(inputs_as_before, program_.inputs());
    RETURN_IF_ERROR(same ? RenameArguments(renamed, findings) : ReplaceUserInputs(ports));
    PutPorts("inputs", "input_specs", std::move(ports));
    return same;
  }

  absl::Status UpdateOutputs() {
    std::vector<Port> ports;
    std::vector<Port> results;
    for (Port& port : TakePorts("outputs", "output_specs")) {
      if (KindOf(port.spec) != "token") {
        if (!IsMutation(KindOf(port.spec))) results.push_back(std::move(port));
      } else if (const Value* token = ValueOf(port)) {
        Rename(*token, ports.emplace_back(std::move(port)));
      }
    }
    for (const Assignment& assignment : program_.assignments()) {
      ASSIGN_OR_RETURN(ports.emplace_back(), Mutation(assignment));
    }
    if (!KeepResults(results)) {
      results.clear();
      for (const std::string& name : program_.outputs()) {
        ASSIGN_OR_RETURN(const Json argument, graph_.ArgumentFor(name));
        results.push_back(UserPort("user_output", argument));
      }
      Call().Edit("out_spec") =
          TreeSpec(results.size() == 1 ? std::string(kLeaf) : TupleOf(std::vector(results.size(), kLeaf)));
    }
    std::ranges::move(results, std::back_inserter(ports));
    PutPorts("outputs", "output_specs", std::move(ports));
    return absl::OkStatus();
  }

  // A submodule's signature cannot be kept once one of its values is gone.
  void UpdateCallGraph() {
    std::vector<Json>& entries = module_.Edit("module_call_graph").items();
    for (Json& entry : entries) {
      if (!entry["signature"].is_object()) continue;
      bool whole = true;
      for (const char* side : {"inputs", "outputs"}) {
        for (Json* name : NamesIn(entry.Edit("signature").Edit(side))) {
          const Value* value = graph_.Successor(graph_.Original(name->text()));
          if (value != nullptr) *name = Json::String(graph_.GraphName(value->name()));
          whole &= value != nullptr;
        }
      }
      if (!whole && &entry != entries.data()) entry.Edit("signature") = Json();
    }
  }

 private:
  std::vector<Port> TakePorts(std::string_view arguments, std::string_view specs) {
    std::vector<Port> ports;
    for (const Json& argument : module_["graph"][arguments].items())
      ports.push_back({argument, module_["signature"][specs].At(ports.size())});
    return ports;
  }

  void PutPorts(std::string_view arguments, std::string_view specs, std::vector<Port> ports) {
    Json& argument_list = module_.Edit("graph").Edit(arguments) = Json::Array();
    Json& spec_list = module_.Edit("signature").Edit(specs) = Json::Array();
    for (Port& port : ports) {
      argument_list.items().push_back(std::move(port.argument));
      spec_list.items().push_back(std::move(port.spec));
    }
  }

  // How the whole model is called.
  Json& Call() {
    std::vector<Json>& entries = module_.Edit("module_call_graph").items();
    return entries.empty() ? no_call_ : entries[0].Edit("signature");
  }

  const Value* ValueOf(const Port& port) const { return graph_.Successor(graph_.Original(OnlyName(port.argument))); }

  void Rename(const Value& value, Port& port) const {
    for (Json* json : {&port.argument, &port.spec}) {
      for (Json* name : NamesIn(*json)) *name = Json::String(graph_.GraphName(value.name()));
    }
  }

  // Callers and the sample inputs spell a keyword, so only arguments that go by position take their new names.
  absl::Status RenameArguments(const absl::flat_hash_map<std::string, std::string>& renamed, Findings& findings) {
    if (renamed.empty() || !Call()["forward_arg_names"].is_array()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Json tree, At("the source's in_spec", Json::Parse(Call()["in_spec"].text())));
    const size_t positional = tree.At(1)["children_spec"].At(0)["children_spec"].items().size();
    std::vector<Json> names = Call()["forward_arg_names"].items();
    std::vector<std::pair<std::string, std::string>> in_guards;
    std::vector<std::string> keywords;
    for (size_t i = 0; i < names.size(); ++i) {
      const auto found = renamed.find(names[i].text());
      if (found == renamed.end()) continue;
      if (i >= positional) {
        keywords.push_back(found->first);
        continue;
      }
      in_guards.emplace_back(absl::StrCat("L['", found->first, "']"), absl::StrCat("L['", found->second, "']"));
      names[i] = Json::String(found->second);
    }
    if (!keywords.empty())
      findings.Note("kept-keywords", "callers still pass ", QuotedList(keywords), " by the old keyword");
    if (std::ranges::any_of(names, [&](const Json& name) { return std::ranges::count(names, name) > 1; }))
      return absl::OkStatus();
    Call().Edit("forward_arg_names") = Json::Array(std::move(names));
    if (!model_["guards_code"].is_array()) return absl::OkStatus();
    for (Json& guard : model_.Edit("guards_code").items())
      guard = Json::String(absl::StrReplaceAll(guard.text(), in_guards));
    return absl::OkStatus();
  }

  // A part takes its inputs one by one, by position.
  absl::Status ReplaceUserInputs(std::vector<Port>& ports) {
    std::erase_if(ports, [](const Port& port) {
      return KindOf(port.spec) == "user_input" || KindOf(port.spec) == "constant_input";
    });
    std::vector<Json> names;
    for (const std::string& name : program_.inputs()) {
      if (IsPersistent(*context_.index.values()[context_.index.Find(kOutermost, name)].facts)) {
        return Error(Quoted(name), " is state of the module, and a .pt2 cannot have it as an input too");
      }
      ASSIGN_OR_RETURN(const Json argument, graph_.ArgumentFor(name));
      ports.push_back(UserPort("user_input", argument));
      names.push_back(Json::String(graph_.GraphName(name)));
    }
    Call().Edit("in_spec") = TreeSpec(TupleOf({TupleOf(std::vector(names.size(), kLeaf)), kNoKeywords}));
    Call().Edit("forward_arg_names") = Json::Array(std::move(names));
    if (model_["guards_code"].is_array()) model_.Edit("guards_code") = Json::Array();
    return absl::OkStatus();
  }

  absl::StatusOr<Port> Mutation(const Assignment& assignment) const {
    const Value& target = *context_.index.values()[context_.index.Find(kOutermost, assignment.target())].facts;
    const std::string kind = target.has_parameter() ? "parameter" : IsPersistent(target) ? "buffer" : "user_input";
    ASSIGN_OR_RETURN(const Json argument, graph_.ArgumentFor(assignment.value()));
    const Json name = Json::String(IsPersistent(target) ? assignment.target() : graph_.GraphName(assignment.target()));
    return Port{argument,
                Json::Object({{kind + "_mutation", Json::Object({{"arg", argument.At(0)}, {kind + "_name", name}})}})};
  }

  // False if the owner of the gradient is gone.
  bool RenameOwner(Port& port) const {
    const std::string key(TargetKeyOf(port.spec));
    const std::string name = port.spec.At(0)[key].text();
    const auto state = state_.find(name);
    const bool of_input = key == "user_input_name";
    const Value* owner = graph_.Successor(of_input                ? graph_.Original(name)
                                          : state == state_.end() ? nullptr
                                                                  : state->second);
    if (owner != nullptr)
      port.spec.items()[0].Edit(key) = Json::String(of_input ? graph_.GraphName(owner->name()) : owner->name());
    return owner != nullptr;
  }

  // True if the program returns what the source did, but for gradients, so that results nest as they did.
  bool KeepResults(std::vector<Port>& results) const {
    std::vector<Port> kept;
    auto next = program_.outputs().begin();
    for (Port& port : results) {
      const bool is_gradient = IsGradient(KindOf(port.spec));
      if (!OnlyName(port.argument).empty()) {
        const Value* value = ValueOf(port);
        const bool matches = value != nullptr && next != program_.outputs().end() && value->name() == *next;
        if (!matches && is_gradient) continue;
        if (!matches || (is_gradient && !RenameOwner(port))) return false;
        Rename(*value, port);
        ++next;
      }
      kept.push_back(std::move(port));
    }
    const auto has_gradients = [](const std::vector<Port>& ports) {
      return std::ranges::any_of(ports, [](const Port& port) { return IsGradient(KindOf(port.spec)); });
    };
    for (Port& port : kept) {
      if (KindOf(port.spec) == "loss_output" && !has_gradients(kept)) port = UserPort("user_output", port.argument);
    }
    results = std::move(kept);
    return next == program_.outputs().end();
  }

  const ExportContext& context_;
  const Program& program_;
  const GraphBuilder& graph_;
  Json& model_;
  Json& module_;
  Json no_call_;
  absl::flat_hash_map<std::string_view, const Value*> state_;  // Of the source, by name.
};

}  // namespace

absl::StatusOr<bool> UpdateSignature(const ExportContext& context, const GraphBuilder& graph, Json& model,
                                     Findings& findings) {
  SignatureWriter writer(context, graph, model);
  ASSIGN_OR_RETURN(const bool same_inputs, writer.UpdateInputs(findings));
  RETURN_IF_ERROR(writer.UpdateOutputs());
  writer.UpdateCallGraph();
  return same_inputs;
}

}  // namespace preflight::torch_format
