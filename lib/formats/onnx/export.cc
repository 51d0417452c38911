#include "lib/formats/onnx/export.h"

#include "absl/container/flat_hash_set.h"
#include "lib/base/output_file.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/common/lost_facts.h"
#include "lib/formats/common/source.h"
#include "lib/formats/onnx/skeleton.h"
#include "lib/formats/onnx/source_model.h"
#include "lib/formats/onnx/to_model.h"

namespace preflight::onnx_format {
namespace {

absl::Status CheckIsSource(const Source& imported, SourceModel& model) {
  ASSIGN_OR_RETURN(const Source found, model.Describe());
  return preflight::CheckIsSource(imported, found, model.file().name());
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
absl::StatusOr<OutputFiles> Write(const Program& program, SourceModel& model, const std::string& output_path,
                                  Findings& findings) {
  google::protobuf::Arena arena;
  Program& original = *google::protobuf::Arena::Create<Program>(&arena);
  RETURN_IF_ERROR(At(model.file().name(), model.Load(original)));
  RETURN_IF_ERROR(UpdateModel(program, original, model.skeleton()));
  WarnOfUnknownShapes(program, original, model.skeleton().graph(), findings);

  ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> output, OutputFile::Create(output_path));
  if (output->direct() || !model.data_files().files().empty()) RETURN_IF_ERROR(CheckIsSource(program.source(), model));
  ASSIGN_OR_RETURN(OutputFiles files, CarryDataFiles(model.data_files(), model.skeleton(), output_path, findings));
  RETURN_IF_ERROR(WriteModel(model.skeleton(), model.file(), *output));
  files.push_back(std::move(output));
  return files;
}

}  // namespace

absl::Status Export(const Program& program, const InputFile& source, const std::string& output_path, int threads,
                    Findings& findings) {
  SourceModel model(source, threads);
  // The copy runs beside the checksum. A changed source explains any other failure, so it is reported first.
  const absl::StatusOr<OutputFiles> files = Write(program, model, output_path, findings);
  RETURN_IF_ERROR(CheckIsSource(program.source(), model));
  RETURN_IF_ERROR(files.status());

  ReportAllTrainingFactsLost(program, "ONNX", findings);
  return CommitAll(*files, source, output_path);
}

}  // namespace preflight::onnx_format
