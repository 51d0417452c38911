#include "lib/formats/onnx/source_model.h"

#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/formats/onnx/skeleton.h"
#include "lib/formats/onnx/to_program.h"

namespace preflight::onnx_format {

SourceModel::SourceModel(InputFile file, int threads)
    : file_(std::move(file)),
      policy_(threads > 1 ? std::launch::async : std::launch::deferred),
      skeleton_(*google::protobuf::Arena::Create<onnx::ModelProto>(&arena_)),
      checksum_(std::async(policy_, [this] { return file_.Checksum(file_.whole()); })) {}

absl::Status SourceModel::Load(Program& program) {
  RETURN_IF_ERROR(ReadSkeleton(file_, skeleton_));
  if (!skeleton_.has_graph()) return Error("it has no graph, so it is cut off or not an ONNX model");
  // The operator sets come after the graph, where a download that stopped early may end.
  constexpr int kFirstVersionWithOpsets = 3;
  if (skeleton_.opset_import().empty() && skeleton_.ir_version() >= kFirstVersionWithOpsets) {
    return Error("it names no operator set, so it is cut off or not a whole ONNX model");
  }
  ASSIGN_OR_RETURN(data_files_, DataFiles::Open(skeleton_, file_.path()));
  data_checksums_ = std::async(policy_, [this] {
    std::vector<absl::StatusOr<std::string>> checksums;
    for (const auto& [location, file] : data_files_.files()) {
      checksums.push_back(file.content ? file.content->Checksum(file.content->whole()) : "");
    }
    return checksums;
  });
  return ToProgram(skeleton_, TensorReader(file_, data_files_), program);
}

absl::StatusOr<Source> SourceModel::Describe() {
  Source source;
  source.set_format(Source::ONNX);
  source.set_path(ForceUtf8(file_.path()));
  source.set_size_bytes(file_.size());
  ASSIGN_OR_RETURN(*source.mutable_checksum(), checksum_.get());
  RETURN_IF_ERROR(file_.CheckUnchanged());
  for (const auto& [location, file] : data_files_.files()) {
    const absl::StatusOr<std::string>& checksum = data_checksums_.get()[source.data_files_size()];
    Source::DataFile& described = *source.add_data_files();
    described.set_path(location);
    if (!file.content) continue;
    described.set_size_bytes(file.content->size());
    ASSIGN_OR_RETURN(*described.mutable_checksum(), checksum);
    RETURN_IF_ERROR(file.content->CheckUnchanged());
  }
  return source;
}

}  // namespace preflight::onnx_format
