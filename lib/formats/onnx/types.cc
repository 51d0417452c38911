#include "lib/formats/onnx/types.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/base/encoding.h"

namespace preflight::onnx_format {
namespace {

using onnx::TypeProto;

// For a dense or a sparse tensor type.
template <typename Tensor>
void ImportTensorType(const Tensor& tensor, Value& value) {
  value.set_dtype(ToDType(tensor.elem_type()));
  if (!tensor.has_shape()) return;
  std::vector<std::string> dims;
  for (const onnx::TensorShapeProto::Dimension& dim : tensor.shape().dim()) {
    // Some exporters write -1 for a size that they do not know.
    const bool is_number = dim.has_dim_value() && dim.dim_value() >= 0;
    dims.push_back(is_number ? absl::StrCat(dim.dim_value()) : DimFromName(ForceUtf8(dim.dim_param())));
  }
  value.set_shape(JoinShape(dims));
}

template <typename Tensor>
void ExportTensorType(const Value& value, const DimSizes& sizes, Tensor& tensor) {
  tensor.set_elem_type(value.dtype());
  if (value.shape().empty()) return;
  const auto dims = SplitShape(value.shape());
  if (!dims.ok()) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const std::string_view text : *dims) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (const std::optional<int64_t> size = EvaluateDim(text, sizes).value_or(std::nullopt)) {
      dim.set_dim_value(*size);
    } else if (text != kUnknownDim) {
      dim.set_dim_param(NameFromDim(text));
    }
  }
}

}  // namespace

// The schema's element types have ONNX's numbers.
DType ToDType(int32_t element_type) {
  const bool known = onnx::TensorProto::DataType_IsValid(element_type) && DType_IsValid(element_type);
  return known ? static_cast<DType>(element_type) : DTYPE_UNSPECIFIED;
}

void ImportType(const TypeProto& type, Value& value) {
  value.clear_containers();
  value.clear_key_dtypes();
  value.clear_dtype();
  value.clear_shape();
  for (const TypeProto* at = &type;;) {
    switch (at->value_case()) {
      case TypeProto::kSequenceType:
        value.add_containers(Value::SEQUENCE);
        at = &at->sequence_type().elem_type();
        break;
      case TypeProto::kOptionalType:
        value.add_containers(Value::OPTIONAL);
        at = &at->optional_type().elem_type();
        break;
      case TypeProto::kMapType:
        value.add_containers(Value::MAP);
        value.add_key_dtypes(ToDType(at->map_type().key_type()));
        at = &at->map_type().value_type();
        break;
      case TypeProto::kSparseTensorType:
        value.add_containers(Value::SPARSE);
        return ImportTensorType(at->sparse_tensor_type(), value);
      case TypeProto::kOpaqueType:
        return value.add_containers(Value::OPAQUE);
      default:
        return ImportTensorType(at->tensor_type(), value);
    }
  }
}

TypeProto ExportType(const Value& value, const DimSizes& sizes) {
  constexpr int kMaxContainers = 32;  // Deeper than this, protobuf could not read the type back.
  TypeProto type;
  if (value.containers_size() > kMaxContainers) return type;
  TypeProto* at = &type;
  int maps = 0;
  for (const int container : value.containers()) {
    if (container == Value::SEQUENCE) at = at->mutable_sequence_type()->mutable_elem_type();
    if (container == Value::OPTIONAL) at = at->mutable_optional_type()->mutable_elem_type();
    if (container == Value::MAP) {
      if (maps < value.key_dtypes_size()) at->mutable_map_type()->set_key_type(value.key_dtypes(maps++));
      at = at->mutable_map_type()->mutable_value_type();
    }
    if (container == Value::SPARSE) ExportTensorType(value, sizes, *at->mutable_sparse_tensor_type());
    if (container == Value::OPAQUE) at->mutable_opaque_type();
    if (container == Value::SPARSE || container == Value::OPAQUE) return type;
  }
  if (value.dtype() != DTYPE_UNSPECIFIED || !value.shape().empty()) {
    ExportTensorType(value, sizes, *at->mutable_tensor_type());
  }
  return type;
}

TypeProto TensorType(int32_t element_type, absl::Span<const int64_t> dims) {
  TypeProto type;
  type.mutable_tensor_type()->set_elem_type(element_type);
  onnx::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (const int64_t dim : dims) shape.add_dim()->set_dim_value(dim);
  return type;
}

std::optional<std::vector<int64_t>> KnownDims(const TypeProto& type) {
  if (!type.tensor_type().has_shape()) return std::nullopt;
  std::vector<int64_t> dims;
  for (const onnx::TensorShapeProto::Dimension& dim : type.tensor_type().shape().dim()) {
    if (!dim.has_dim_value() || dim.dim_value() < 0) return std::nullopt;
    dims.push_back(dim.dim_value());
  }
  return dims;
}

TypeProto::Tensor* InnerTensor(TypeProto& type) {
  if (type.has_sequence_type()) return InnerTensor(*type.mutable_sequence_type()->mutable_elem_type());
  if (type.has_optional_type()) return InnerTensor(*type.mutable_optional_type()->mutable_elem_type());
  return type.has_tensor_type() ? type.mutable_tensor_type() : nullptr;
}

}  // namespace preflight::onnx_format
