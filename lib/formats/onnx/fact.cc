#include "lib/formats/onnx/fact.h"

#include "lib/base/checked.h"
#include "lib/formats/onnx/op_table.h"
#include "lib/formats/onnx/tensors.h"
#include "lib/formats/onnx/types.h"
#include "lib/program/value.h"

namespace preflight::onnx_format {
namespace {

std::optional<int64_t> BytesOf(const onnx::TypeProto& type) {
  Value value;
  ImportType(type, value);
  return SizeInBytes(value, {}).value_or(std::nullopt);
}

}  // namespace

std::optional<std::vector<int64_t>> Fact::Ints() const {
  if (!elements) return std::nullopt;
  std::vector<int64_t> ints;
  for (const Element& element : *elements) {
    if (!std::holds_alternative<int64_t>(element)) return std::nullopt;
    ints.push_back(std::get<int64_t>(element));
  }
  return ints;
}

std::optional<int64_t> Fact::Int() const {
  const std::optional<std::vector<int64_t>> ints = Ints();
  return ints && ints->size() == 1 ? std::optional(ints->front()) : std::nullopt;
}

std::optional<int64_t> Fact::Bytes() const {
  if (bytes_at_most) return bytes_at_most;
  if (!items) return BytesOf(type);
  std::optional<int64_t> total = 0;
  for (const onnx::TypeProto& item : *items) total = CheckedAdd(total, BytesOf(item));
  return total;
}

std::optional<int64_t> FollowedCount(absl::Span<const int64_t> dims) {
  std::optional<int64_t> count = 1;
  for (const int64_t dim : dims) count = CheckedMultiply(count, dim);
  return count <= kMostElementsFollowed ? count : std::nullopt;
}

std::optional<Elements> ElementsOf(const Data& data) {
  if (!IsInFull(data)) return std::nullopt;
  Elements elements(data.ints().begin(), data.ints().end());
  for (const double number : data.floats()) elements.emplace_back(number);
  elements.insert(elements.end(), data.doubles().begin(), data.doubles().end());
  return elements;
}

std::optional<Elements> DimsOf(const onnx::TypeProto& type) {
  if (!type.tensor_type().has_shape()) return std::nullopt;
  Elements dims;
  for (const onnx::TensorShapeProto::Dimension& dim : type.tensor_type().shape().dim()) {
    dims.push_back(dim.has_dim_value() ? dim.dim_value() : dim.dim_param().empty() ? Element() : dim.dim_param());
  }
  return dims;
}

void SetDim(const Element& size, onnx::TensorShapeProto::Dimension& dim) {
  if (const auto* number = std::get_if<int64_t>(&size)) dim.set_dim_value(*number);
  if (const auto* symbol = std::get_if<std::string>(&size)) dim.set_dim_param(*symbol);
}

bool Generalize(onnx::TypeProto other, onnx::TypeProto& type) {
  onnx::TypeProto::Tensor* ours = InnerTensor(type);
  const onnx::TypeProto::Tensor* theirs = InnerTensor(other);
  if (ours == nullptr || !ours->has_shape()) return false;
  if (theirs == nullptr || !theirs->has_shape() || theirs->shape().dim_size() != ours->shape().dim_size()) {
    ours->clear_shape();
    return true;
  }
  bool changed = false;
  for (int i = 0; i < ours->shape().dim_size(); ++i) {
    onnx::TensorShapeProto::Dimension& dim = *ours->mutable_shape()->mutable_dim(i);
    if (dim.ByteSizeLong() == 0 || dim.SerializeAsString() == theirs->shape().dim(i).SerializeAsString()) continue;
    dim.Clear();
    changed = true;
  }
  return changed;
}

int64_t IntAttribute(const Op& op, std::string_view name, int64_t otherwise) {
  const Attribute* attribute = FindAttribute(op, name);
  return attribute != nullptr && attribute->has_int_value() ? attribute->int_value() : otherwise;
}

}  // namespace preflight::onnx_format
