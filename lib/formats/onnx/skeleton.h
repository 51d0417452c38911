#ifndef LIB_FORMATS_ONNX_SKELETON_H_
#define LIB_FORMATS_ONNX_SKELETON_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lib/base/input_file.h"
#include "lib/base/output_file.h"
#include "onnx/onnx_pb.h"

namespace preflight::onnx_format {

// A skeleton is a model in which each large tensor has, in place of its content, a stub that says where in the file
// the content is. ONNX's generated parser would load it all; this steps over it at the wire level, so neither memory
// nor protobuf's limit of 2 GiB depends on the weights.

// The content of a tensor, as it is encoded in the file.
struct Payload {
  int64_t field = 0;  // The number of the TensorProto field that holds it.
  ByteRange range;
};

absl::Status ReadSkeleton(const InputFile& file, onnx::ModelProto& skeleton);

// Nothing for a tensor that has its own content.
std::optional<Payload> StubbedPayload(const onnx::TensorProto& tensor);

// Writes the model, with each stub replaced by its content from `source`.
absl::Status WriteModel(const onnx::ModelProto& skeleton, const InputFile& source, OutputFile& output);

// Visits every tensor, at any depth. `sparse` is the sparse tensor that it is a part of, or null.
void ForEachTensor(onnx::ModelProto& model,
                   absl::FunctionRef<void(onnx::TensorProto& tensor, onnx::SparseTensorProto* sparse)> visit);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_SKELETON_H_
