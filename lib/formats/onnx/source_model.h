#ifndef LIB_FORMATS_ONNX_SOURCE_MODEL_H_
#define LIB_FORMATS_ONNX_SOURCE_MODEL_H_

#include <future>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/arena.h"
#include "lib/base/input_file.h"
#include "lib/formats/onnx/data_files.h"
#include "onnx/onnx_pb.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// An ONNX file with the files beside it, as both import and export begin with it.
class SourceModel {
 public:
  // With more than one thread, the files' checksums are computed while the caller goes on.
  SourceModel(InputFile file, int threads);

  // Reads the skeleton, and gives what the model says as a program.
  absl::Status Load(Program& program);

  // The files and their checksums. The files beside the model are listed only if Load has got as far as them.
  absl::StatusOr<Source> Describe();

  const InputFile& file() const { return file_; }
  const DataFiles& data_files() const { return data_files_; }
  onnx::ModelProto& skeleton() { return skeleton_; }

 private:
  const InputFile file_;
  const std::launch policy_;
  google::protobuf::Arena arena_;
  onnx::ModelProto& skeleton_;
  DataFiles data_files_;
  std::shared_future<absl::StatusOr<std::string>> checksum_;
  std::shared_future<std::vector<absl::StatusOr<std::string>>> data_checksums_;
};

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_SOURCE_MODEL_H_
