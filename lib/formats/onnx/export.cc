#include "lib/formats/onnx/export.h"

#include <algorithm>
#include <filesystem>

#include "absl/container/flat_hash_set.h"
#include "lib/base/output_file.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/onnx/skeleton.h"
#include "lib/formats/onnx/source_model.h"
#include "lib/formats/onnx/to_model.h"

namespace preflight::onnx_format {
namespace {

absl::Status Changed(std::string_view file, std::string_view how) {
  return Error(file, " ", how, " since the program was imported; import it again, or name the original with --source");
}

absl::Status CheckIsSource(const Source& imported, SourceModel& model) {
  ASSIGN_OR_RETURN(const Source found, model.Describe());
  if (found.checksum() != imported.checksum()) return Changed(model.file().name(), "has changed");
  for (const Source::DataFile& file : found.data_files()) {
    const auto was = std::ranges::find(imported.data_files(), file.path(), &Source::DataFile::path);
    if (was != imported.data_files().end() && was->checksum() == file.checksum()) continue;
    return Changed(absl::StrCat(Quoted(file.path()), ", beside ", model.file().name(), ","),
                   file.checksum().empty() ? "has gone" : "has changed");
  }
  return absl::OkStatus();
}

void WarnOfUnknownShapes(const Program& program, const Program& original, const onnx::GraphProto& graph,
                         Findings& findings) {
  absl::flat_hash_set<std::string_view> old_interface(original.inputs().begin(), original.inputs().end());
  old_interface.insert(original.outputs().begin(), original.outputs().end());
  absl::flat_hash_set<std::string_view> as_in_source;
  for (const Value& value : program.values()) {
    const bool from_source = value.has_source_index() && value.source_index() < original.values_size();
    if (from_source && old_interface.contains(original.values(value.source_index()).name()))
      as_in_source.insert(value.name());
  }
  std::vector<std::string> unknown;
  for (const auto* list : {&graph.input(), &graph.output()}) {
    for (const onnx::ValueInfoProto& info : *list) {
      const bool lacks_shape =
          info.type().has_tensor_type() ? !info.type().tensor_type().has_shape() : info.type().ByteSizeLong() == 0;
      if (lacks_shape && !as_in_source.contains(info.name())) unknown.push_back(info.name());
    }
  }
  if (unknown.empty()) return;
  findings.Warning("unknown-shape", "ONNX's checker wants a type and a rank for ", QuotedList(unknown),
                   ", and the program does not show them; set dtype and shape in the Job");
}

// The new files, with the model last, so that it never refers to weights that are not there yet.
absl::StatusOr<std::vector<std::unique_ptr<OutputFile>>> Write(const Program& program, SourceModel& model,
                                                               const std::string& output_path, Findings& findings) {
  google::protobuf::Arena arena;
  Program& original = *google::protobuf::Arena::Create<Program>(&arena);
  RETURN_IF_ERROR(At(model.file().name(), model.Load(original)));
  RETURN_IF_ERROR(UpdateModel(program, original, model.skeleton()));
  WarnOfUnknownShapes(program, original, model.skeleton().graph(), findings);

  ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> output, OutputFile::Create(output_path));
  if (output->direct() || !model.data_files().files().empty()) RETURN_IF_ERROR(CheckIsSource(program.source(), model));
  ASSIGN_OR_RETURN(std::vector<std::unique_ptr<OutputFile>> files,
                   CarryDataFiles(model.data_files(), model.skeleton(), output_path, findings));
  RETURN_IF_ERROR(WriteModel(model.skeleton(), model.file(), *output));
  files.push_back(std::move(output));
  return files;
}

}  // namespace

absl::Status Export(const Program& program, const InputFile& source, const std::string& output_path, int threads,
                    Findings& findings) {
  if (source.size() != program.source().size_bytes()) return Changed(source.name(), "has changed");
  SourceModel model(source, threads);
  // The copy runs beside the checksum. A changed source explains any other failure, so it is reported first.
  const absl::StatusOr<std::vector<std::unique_ptr<OutputFile>>> files = Write(program, model, output_path, findings);
  RETURN_IF_ERROR(CheckIsSource(program.source(), model));
  RETURN_IF_ERROR(files.status());

  std::error_code error;
  const bool replaces_source = std::filesystem::equivalent(source.path(), output_path, error);
  for (const std::unique_ptr<OutputFile>& file : *files) {
    if (replaces_source) RETURN_IF_ERROR(file->Sync());
    RETURN_IF_ERROR(file->Commit());
  }
  return absl::OkStatus();
}

}  // namespace preflight::onnx_format
