#ifndef LIB_FORMATS_ONNX_TENSORS_H_
#define LIB_FORMATS_ONNX_TENSORS_H_

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/formats/onnx/data_files.h"
#include "onnx/onnx_pb.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// Describes the tensors of one skeleton, wherever their content is. Equal tensors get equal descriptions, whichever of
// ONNX's encodings they use.
class TensorReader {
 public:
  TensorReader(const InputFile& model, const DataFiles& data_files) : model_(model), data_files_(data_files) {}

  absl::StatusOr<Attribute::Tensor> Read(const onnx::TensorProto& tensor) const;
  absl::StatusOr<Attribute::Tensor> Read(const onnx::SparseTensorProto& tensor) const;

 private:
  using Consumer = absl::FunctionRef<absl::Status(std::string_view)>;
  absl::Status StreamInline(const onnx::TensorProto& tensor, Consumer consume) const;

  const InputFile& model_;
  const DataFiles& data_files_;
};

// The Job has every element, so the tensor can be made without its source.
bool IsInFull(const Data& data);

// A tensor of that type, with the content if the Job has it in full.
onnx::TensorProto ExportTensor(DType dtype, const std::string& shape, const Data& data);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_TENSORS_H_
