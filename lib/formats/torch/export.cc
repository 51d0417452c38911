#include "lib/formats/torch/export.h"

#include <algorithm>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/common/op_table.h"
#include "lib/formats/torch/graph_export.h"
#include "lib/formats/torch/signature_export.h"
#include "lib/program/value.h"

namespace preflight::torch_format {
namespace {

// PyTorch makes a submodule of each part before a dot, and spells the names in Python code.
absl::Status CheckStateNames(const absl::btree_set<std::string>& names, const Program& original) {
  absl::flat_hash_set<std::string_view> old_names;
  for (const Value& value : original.values()) {
    if (IsPersistent(value)) old_names.insert(value.name());
  }
  for (const std::string& name : names) {
    const auto below = names.lower_bound(name + ".");
    if (below != names.end() && below->starts_with(name + ".")) {
      return Error("to PyTorch, ", Quoted(*below), " is inside a module ", Quoted(name),
                   ", which is also the name of a tensor");
    }
    const bool has_empty_part = name.starts_with('.') || name.ends_with('.') || absl::StrContains(name, "..");
    const bool breaks_code =
        std::ranges::any_of(name, [](unsigned char c) { return c == '"' || c == '\\' || c < ' '; });
    if (!old_names.contains(name) && (has_empty_part || breaks_code)) {
      return Error("PyTorch cannot load ", Quoted(name),
                   ": the name of a parameter or a buffer has no empty part between "
                   "dots, no quotation mark, no backslash and no control character");
    }
    for (const std::string_view part : absl::StrSplit(name, '.')) {
      if (!old_names.contains(name) && ListHas(kPythonKeywords, part))
        return Error("PyTorch cannot run a program with ", Quoted(name), ", since ", Quoted(part),
                     " is a Python keyword");
    }
  }
  return absl::OkStatus();
}

// Renames the keys of the stores, and drops the entries of the archive that none of them refers to any more.
absl::Status UpdateStores(const Program& original, const Lineage& lineage, Archive& archive,
                          ZipFile::Changes& changes) {
  absl::flat_hash_map<std::string_view, const Value*> state;
  for (const Value& value : original.values()) {
    if (IsPersistent(value)) state[value.name()] = &value;
  }
  absl::btree_set<std::string> names;
  for (Archive::Store& store : archive.stores) {
    const Json& source = store.config["config"];
    Json config = Json::Object();
    absl::btree_set<std::string> used;
    for (size_t i = 0; i < source.keys().size(); ++i) {
      Json payload = source.At(i);
      const auto before = state.find(source.keys()[i]);
      const Value* value = before == state.end() ? nullptr : lineage.After(*before->second);
      if (before != state.end() && value == nullptr) continue;
      const std::string& name = value == nullptr ? source.keys()[i] : value->name();
      if (!names.insert(name).second)
        return Error("the archive has a tensor ", Quoted(name), " already, which the graph does not use");
      if (value != nullptr && value->parameter().has_trainable() && payload["tensor_meta"].is_object()) {
        payload.Edit("tensor_meta").Edit("requires_grad") = Json::Bool(value->parameter().trainable());
      }
      used.insert(payload["path_name"].text());
      config.Add(name, std::move(payload));
    }
    for (const Json& payload : source.items()) {
      const std::string& entry = payload["path_name"].text();
      if (!used.contains(entry) && !archive.has_other_models) changes[store.folder + entry] = std::nullopt;
    }
    store.config.Edit("config") = std::move(config);
    changes[store.config_entry] = store.config.Print();
  }
  return CheckStateNames(names, original);
}

}  // namespace

absl::Status ExportPt2(const Program& program, const InputFile& source, const std::string& output_path,
                       Findings& findings) {
  ASSIGN_OR_RETURN(const Source found, DescribeSource(source, Source::PT2));
  RETURN_IF_ERROR(CheckIsSource(program.source(), found, source.name()));
  Findings said_at_import;
  ASSIGN_OR_RETURN(Archive archive, Archive::Open(source, said_at_import));
  Program original;
  ASSIGN_OR_RETURN(const GraphNames source_names, ToProgram(archive, true, original));
  ASSIGN_OR_RETURN(const Lineage lineage, Lineage::Build(program, original));
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  if (!program.training().empty() || !program.functions().empty())
    return Error("a .pt2 has no place for training stages or functions");

  ExportContext context = {index, lineage, source_names};
  const Json source_graph = std::move(archive.model.Edit("graph_module").Edit("graph"));
  GraphBuilder graph(context, kOutermost, original, source_graph);
  ASSIGN_OR_RETURN(archive.model.Edit("graph_module").Edit("graph"), graph.Build());
  ASSIGN_OR_RETURN(const bool same_inputs, UpdateSignature(context, graph, archive.model, findings));
  ZipFile::Changes changes = {{archive.model_entry, archive.model.Print()}};
  RETURN_IF_ERROR(UpdateStores(original, lineage, archive, changes));
  if (!same_inputs) {
    changes[archive.samples_entry] = "";
    findings.Note("dropped-samples",
                  "the sample inputs and their guards do not fit the new inputs, so the archive has none");
  }

  Program stored;
  RETURN_IF_ERROR(At("the program would not load", ToProgram(archive, false, stored).status()));
  ReportLostFacts(program, stored, context.stored_names, ".pt2", findings);
  OutputFiles files;
  ASSIGN_OR_RETURN(files.emplace_back(), OutputFile::Create(output_path));
  RETURN_IF_ERROR(archive.zip.Write(changes, *files[0]));
  RETURN_IF_ERROR(source.CheckUnchanged());
  return CommitAll(files, source, output_path);
}

}  // namespace preflight::torch_format
