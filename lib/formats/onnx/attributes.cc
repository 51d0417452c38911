#include "lib/formats/onnx/attributes.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/base/checksum.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/formats/onnx/types.h"

namespace preflight::onnx_format {
namespace {

using onnx::AttributeProto;

// Text and JSON have one NaN, and a Job must be the same in every format. Export takes the bits from the source.
float OneNan(float number) { return std::isnan(number) ? std::numeric_limits<float>::quiet_NaN() : number; }

template <typename From, typename To>
void CopyType(const From& from, To& to) {
  *to.mutable_containers() = from.containers();
  *to.mutable_key_dtypes() = from.key_dtypes();
  to.set_dtype(from.dtype());
  to.set_shape(from.shape());
}

absl::StatusOr<std::string> ChecksumOfLists(const AttributeProto& from, const TensorReader& tensors) {
  Hasher hasher;
  const auto add = [&](const std::string& bytes) { hasher.Add(absl::StrCat(bytes.size(), ":", bytes)); };
  for (const onnx::TensorProto& tensor : from.tensors()) {
    ASSIGN_OR_RETURN(const Attribute::Tensor description, tensors.Read(tensor));
    add(description.SerializeAsString());
  }
  for (const onnx::SparseTensorProto& tensor : from.sparse_tensors()) {
    ASSIGN_OR_RETURN(const Attribute::Tensor description, tensors.Read(tensor));
    add(description.SerializeAsString());
  }
  for (const onnx::TypeProto& type : from.type_protos()) add(type.SerializeAsString());
  for (const std::string& text : from.strings()) add(text);
  if (from.has_g()) add(from.g().SerializeAsString());
  for (const onnx::GraphProto& graph : from.graphs()) add(graph.SerializeAsString());
  return hasher.Checksum();
}

void ExportScalar(const Attribute& from, AttributeProto& to) {
  switch (from.scalar_case()) {
    case Attribute::kIntValue:
    case Attribute::kBoolValue:
      to.set_i(from.has_int_value() ? from.int_value() : static_cast<int64_t>(from.bool_value()));
      return to.set_type(AttributeProto::INT);
    case Attribute::kFloatValue:
    case Attribute::kDoubleValue:
      to.set_f(from.has_float_value() ? from.float_value() : static_cast<float>(from.double_value()));
      return to.set_type(AttributeProto::FLOAT);
    case Attribute::kStringValue:
    case Attribute::kBytesValue:
    case Attribute::kValueName:
      to.set_s(from.string_value() + from.bytes_value() + from.value_name());
      return to.set_type(AttributeProto::STRING);
    case Attribute::kTensor: {
      onnx::TensorProto tensor = ExportTensor(from.tensor().dtype(), from.tensor().shape(), from.tensor().data());
      if (from.tensor().containers().empty()) {
        *to.mutable_t() = std::move(tensor);
        return to.set_type(AttributeProto::TENSOR);
      }
      *to.mutable_sparse_tensor()->mutable_dims() = tensor.dims();
      to.mutable_sparse_tensor()->mutable_values()->set_data_type(tensor.data_type());
      return to.set_type(AttributeProto::SPARSE_TENSOR);
    }
    case Attribute::kType: {
      Value value;
      CopyType(from.type(), value);
      *to.mutable_tp() = ExportType(value);
      return to.set_type(AttributeProto::TYPE_PROTO);
    }
    case Attribute::kFromCaller:
      return to.set_ref_attr_name(from.from_caller());
    default:
      return;
  }
}

}  // namespace

bool HoldsGraphs(const AttributeProto& attribute) { return attribute.has_g() || !attribute.graphs().empty(); }

absl::Status ImportAttribute(const AttributeProto& from, bool names_values, const TensorReader& tensors,
                             Attribute& to) {
  to.set_name(ForceUtf8(from.name()));
  // Writers that use proto3 leave out a zero, and the oldest leave out the type.
  if (!from.ref_attr_name().empty()) {
    to.set_from_caller(ForceUtf8(from.ref_attr_name()));
  } else if (from.type() == AttributeProto::INT || (from.has_i() && !from.has_type())) {
    to.set_int_value(from.i());
  } else if (from.type() == AttributeProto::FLOAT || (from.has_f() && !from.has_type())) {
    to.set_float_value(OneNan(from.f()));
  } else if (from.type() == AttributeProto::STRING || (from.has_s() && !from.has_type())) {
    *(!IsUtf8(from.s()) ? to.mutable_bytes_value()
      : names_values    ? to.mutable_value_name()
                        : to.mutable_string_value()) = from.s();
  } else if (from.has_t()) {
    ASSIGN_OR_RETURN(*to.mutable_tensor(), tensors.Read(from.t()));
  } else if (from.has_sparse_tensor()) {
    ASSIGN_OR_RETURN(*to.mutable_tensor(), tensors.Read(from.sparse_tensor()));
    to.mutable_tensor()->add_containers(Value::SPARSE);
  } else if (from.has_tp()) {
    Value value;
    ImportType(from.tp(), value);
    CopyType(value, *to.mutable_type());
  } else if (from.tensors_size() + from.sparse_tensors_size() + from.type_protos_size() > 0 || HoldsGraphs(from) ||
             !std::ranges::all_of(from.strings(), IsUtf8)) {
    ASSIGN_OR_RETURN(*to.mutable_checksum(), ChecksumOfLists(from, tensors));
  } else {
    *to.mutable_ints() = from.ints();
    for (const float number : from.floats()) to.add_floats(OneNan(number));
    *(names_values ? to.mutable_value_names() : to.mutable_strings()) = from.strings();
  }
  return absl::OkStatus();
}

AttributeProto ExportAttribute(const Attribute& attribute) {
  AttributeProto to;
  to.set_name(attribute.name());
  ExportScalar(attribute, to);
  *to.mutable_ints() = attribute.ints();
  *to.mutable_floats() = attribute.floats();
  for (const double number : attribute.doubles()) to.add_floats(static_cast<float>(number));
  *to.mutable_strings() = attribute.strings();
  to.mutable_strings()->MergeFrom(attribute.value_names());
  if (!to.ints().empty()) to.set_type(AttributeProto::INTS);
  if (!to.floats().empty()) to.set_type(AttributeProto::FLOATS);
  if (!to.strings().empty()) to.set_type(AttributeProto::STRINGS);
  return to;
}

}  // namespace preflight::onnx_format
