#ifndef LIB_FORMATS_ONNX_DATA_FILES_H_
#define LIB_FORMATS_ONNX_DATA_FILES_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/base/output_file.h"
#include "lib/job/findings.h"
#include "onnx/onnx_pb.h"

namespace preflight::onnx_format {

// The files beside a model that hold its external data.
class DataFiles {
 public:
  struct File {
    std::optional<InputFile> content;  // Absent if the file is missing.
    int tensors = 0;                   // How many of the model's tensors are in it.
  };

  struct Place {
    std::string location;
    const InputFile* file = nullptr;  // Null if the file is missing.
    ByteRange range;
  };

  // Opens every file that `model` refers to. Refuses a location that leaves the model's folder.
  static absl::StatusOr<DataFiles> Open(onnx::ModelProto& model, const std::string& model_path);

  // By location.
  const absl::btree_map<std::string, File>& files() const { return files_; }

  // Where the content of one of the model's external tensors is.
  absl::StatusOr<Place> Find(const onnx::TensorProto& tensor) const;

 private:
  absl::btree_map<std::string, File> files_;
};

bool IsExternal(const onnx::TensorProto& tensor);

// Sees to it that the external tensors of `model` will load beside `model_path`, and points them there. It never
// replaces a file, since that may be another model's. Returns the new files, for the caller to commit.
absl::StatusOr<std::vector<std::unique_ptr<OutputFile>>> CarryDataFiles(const DataFiles& source,
                                                                        onnx::ModelProto& model,
                                                                        const std::string& model_path,
                                                                        Findings& findings);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_DATA_FILES_H_
