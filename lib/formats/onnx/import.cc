#include "lib/formats/onnx/import.h"

#include <iostream>
#include <sstream>

#include "absl/cleanup/cleanup.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/onnx/op_inference.h"
#include "lib/formats/onnx/shapes.h"
#include "lib/formats/onnx/skeleton.h"
#include "lib/formats/onnx/source_model.h"
#include "lib/program/validate.h"
#include "onnx/checker.h"

namespace preflight::onnx_format {
namespace {

// The checker would read a stub as content, and look for external data in the working directory.
void HideContent(onnx::ModelProto& skeleton) {
  std::vector<onnx::SparseTensorProto*> sparse_tensors;
  ForEachTensor(skeleton, [&](onnx::TensorProto& tensor, onnx::SparseTensorProto* sparse) {
    if (!IsExternal(tensor) && !StubbedPayload(tensor)) return;
    if (sparse != nullptr) sparse_tensors.push_back(sparse);
    tensor.clear_raw_data();
    tensor.clear_external_data();
    tensor.clear_data_location();
    tensor.clear_dims();
    tensor.add_dims(0);
  });
  for (onnx::SparseTensorProto* sparse : sparse_tensors) {
    onnx::TensorProto values;
    values.set_name(sparse->values().name());
    values.set_data_type(sparse->values().data_type());
    values.add_dims(0);
    *sparse->mutable_values() = values;
    sparse->clear_indices();
  }
}

// Spoils the skeleton.
absl::Status RunChecker(onnx::ModelProto& skeleton) {
  HideContent(skeleton);
  // The checker prints warnings where the Job is going.
  std::ostringstream unwanted;
  const absl::Cleanup restore = [saved = std::cout.rdbuf(unwanted.rdbuf())] { std::cout.rdbuf(saved); };
  try {
    onnx::checker::check_model(skeleton);
  } catch (const std::exception& error) {
    return Error(OneLine(error.what()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Import(const InputFile& file, int threads, Program& program, Findings& findings) {
  SourceModel model(file, threads);
  RETURN_IF_ERROR(model.Load(program));
  RETURN_IF_ERROR(ValidateProgram(program).status());
  if (const absl::Status checked = RunChecker(model.skeleton()); !checked.ok()) {
    findings.Warning("fails-onnx-checker", file.name(), " fails ONNX's checker: ", checked.message());
  }
  RETURN_IF_ERROR(AnnotateShapes(program, findings));
  ASSIGN_OR_RETURN(*program.mutable_source(), model.Describe());

  std::vector<std::string> missing;
  for (const Source::DataFile& data_file : program.source().data_files()) {
    if (data_file.checksum().empty()) missing.push_back(data_file.path());
  }
  if (!missing.empty()) {
    findings.Warning("missing-weights", file.name(), " has weights in ", QuotedList(missing),
                     ", which cannot be found; their shapes are known, their content is not");
  }
  return absl::OkStatus();
}

}  // namespace preflight::onnx_format
