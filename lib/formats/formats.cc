#include "lib/formats/formats.h"

#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/onnx/export.h"
#include "lib/formats/onnx/import.h"
#include "lib/formats/onnx/inference_mode.h"
#include "lib/formats/onnx/shapes.h"
#include "lib/program/calls.h"
#include "lib/program/forward.h"

namespace preflight {
namespace {

// A program that is written by hand has ONNX's ops if it names operator sets.
bool HasOnnxOps(const Program& program) { return !program.opsets().empty(); }

}  // namespace

absl::Status ImportProgram(const InputFile& file, Source::Format format, int threads, Program& program,
                           Findings& findings) {
  if (format != Source::ONNX) return Error("this release does not read that format");
  return onnx_format::Import(file, threads, program, findings);
}

absl::Status ExportProgram(const Program& program, const ExportOptions& options, Findings& findings) {
  if (!program.has_source())
    return Error("the program was not imported from a file, so there is no format to write it in");
  if (program.source().format() != Source::ONNX) return Error("this release does not write the program's format");
  if (options.source_path.empty() && program.source().path() == "-") {
    return Error("the program was imported from standard input; name the model's file with --source");
  }
  const absl::StatusOr<InputFile> source =
      InputFile::Open(options.source_path.empty() ? program.source().path() : options.source_path);
  if (!source.ok()) {
    return Error(source.status().message(), "; the weights are in that file, so say where it is with --source");
  }
  return onnx_format::Export(program, *source, options.output_path, options.threads, findings);
}

absl::Status SpecializeProgram(const DimSizes& sizes, Program& program, Findings& findings) {
  program.clear_training();
  RETURN_IF_ERROR(ExpandCalls(program));
  program.clear_functions();
  return HasOnnxOps(program) ? onnx_format::SpecializeShapes(sizes, program, findings) : absl::OkStatus();
}

absl::Status MakeInferenceProgram(Program& program, Findings& findings) {
  if (HasOnnxOps(program)) onnx_format::LeaveTrainingMode(program);
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  ASSIGN_OR_RETURN(const std::vector<std::string> lost, KeepForwardPass(index, program));
  if (!lost.empty())
    findings.Note("dropped-outputs", "only training computes ", QuotedList(lost), ", so the clone does not");
  return absl::OkStatus();
}

}  // namespace preflight
