#include "lib/formats/paddle/desc_values.h"

#include <algorithm>
#include <array>
#include <utility>

#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/formats/paddle/desc_attributes.h"
#include "lib/program/value.h"

namespace preflight::paddle_format {
namespace {

using Element = std::pair<int32_t, DType>;
constexpr auto kElements = std::to_array<Element>({
    {0, BOOL},
    {1, INT16},
    {2, INT32},
    {3, INT64},
    {4, FLOAT16},
    {5, FLOAT32},
    {6, FLOAT64},
    {20, UINT8},
    {21, INT8},
    {22, BFLOAT16},
    {23, COMPLEX64},
    {24, COMPLEX128},
    {32, FLOAT8_E4M3FN},
    {33, FLOAT8_E5M2},
    {37, UINT32},
    {38, UINT64},
});

absl::Status UpdateType(const Value& value, TypeDesc& type) {
  const auto* element = std::ranges::find(kElements, value.dtype(), &Element::second);
  if (!value.containers().empty() || element == kElements.end()) return Error("Paddle has no type ", TypeText(value));
  type.set_kind(kDense);
  TensorDesc& tensor = *type.mutable_dense()->mutable_tensor();
  tensor.set_element(element->first);
  const std::vector<int64_t> dims = DimsOfShape(value.shape()).value_or(std::vector<int64_t>());
  tensor.mutable_dims()->Assign(dims.begin(), dims.end());
  return absl::OkStatus();
}

void ImportAttrs(const VarDesc& var, Parameter& parameter) {
  for (const VarDesc::Attr& attr : var.attrs()) {
    Attribute& attribute = *parameter.add_attributes();
    attribute.set_name(ForceUtf8(attr.name()));
    if (attr.kind() == kInt) attribute.set_int_value(attr.int_value());
    if (attr.kind() == kString) SetText(attr.string_value(), attribute);
    attribute.mutable_ints()->Assign(attr.ints().begin(), attr.ints().end());
  }
}

// What does not fit is left out, and reported when the file is read back.
void UpdateAttrs(const Parameter& parameter, VarDesc& var) {
  var.clear_attrs();
  for (const Attribute& attribute : parameter.attributes()) {
    const bool is_text = attribute.has_string_value() || attribute.has_bytes_value();
    if (!is_text && !attribute.has_int_value() && attribute.scalar_case() != Attribute::SCALAR_NOT_SET) continue;
    VarDesc::Attr& attr = *var.add_attrs();
    attr.set_name(attribute.name());
    attr.set_kind(is_text ? kString : attribute.has_int_value() ? kInt : kInts);
    if (is_text) attr.set_string_value(attribute.string_value() + attribute.bytes_value());
    if (attribute.has_int_value()) attr.set_int_value(static_cast<int32_t>(attribute.int_value()));
    for (const int64_t number : attribute.ints()) attr.add_ints(static_cast<int32_t>(number));
  }
}

}  // namespace

DType ToDType(int32_t element) {
  const auto* found = std::ranges::find(kElements, element, &Element::first);
  return found == kElements.end() ? DTYPE_UNSPECIFIED : found->second;
}

void ImportVar(const VarDesc& var, Value& value) {
  value.set_name(var.name());
  const TypeDesc& type = var.type();
  const TensorDesc* tensor = &type.dense().tensor();
  if (type.kind() == kSelectedRows) {
    value.add_containers(Value::SPARSE);
    tensor = &type.selected_rows();
  } else if (type.kind() == kTensorArray) {
    value.add_containers(Value::SEQUENCE);
    tensor = &type.array().tensor();
  } else if (type.kind() != kDense) {
    value.add_containers(Value::OPAQUE);
    const bool holds_no_tensor =
        type.kind() == kStepScopes || type.kind() == kRankTable || type.kind() == kReader || type.kind() == kRaw;
    if (holds_no_tensor) value.set_size_bytes("0");
  }
  if (tensor->has_element()) {
    value.set_dtype(ToDType(tensor->element()));
    value.set_shape(ShapeOfDims(tensor->dims()));
  }
  value.set_persistent(var.persistable());
  if (var.has_stop_gradient()) value.set_stop_gradient(var.stop_gradient());
  if (!var.is_parameter()) return;
  Parameter& parameter = *value.mutable_parameter();
  if (var.has_stop_gradient()) parameter.set_trainable(!var.stop_gradient());
  ImportAttrs(var, parameter);
}

absl::Status UpdateVar(const Value& value, const Value& before, VarDesc& var) {
  var.set_name(value.name());
  if (TypeText(value) != TypeText(before)) {
    if (before.has_data()) return Error("its type is not that of the source's weight");
    RETURN_IF_ERROR(UpdateType(value, *var.mutable_type()));
  }
  if (IsPersistent(value) != var.persistable()) var.set_persistable(IsPersistent(value));
  if (value.has_parameter() != before.has_parameter()) var.set_is_parameter(value.has_parameter());
  // Paddle has one flag for both.
  const Parameter& parameter = value.parameter();
  const bool trainable_edited =
      !before.parameter().has_trainable() || parameter.trainable() != before.parameter().trainable();
  if (parameter.has_trainable() && trainable_edited) {
    var.set_stop_gradient(!parameter.trainable());
  } else if (value.has_stop_gradient()) {
    var.set_stop_gradient(value.stop_gradient());
  }
  if (value.has_parameter() && parameter.SerializeAsString() != before.parameter().SerializeAsString()) {
    UpdateAttrs(parameter, var);
  }
  return absl::OkStatus();
}

}  // namespace preflight::paddle_format
