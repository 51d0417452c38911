#include "lib/formats/onnx/value_export.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/onnx/tensors.h"
#include "lib/formats/onnx/types.h"

namespace preflight::onnx_format {
namespace {

using google::protobuf::RepeatedPtrField;
using onnx::ValueInfoProto;

bool SameWeight(const Value& a, const Value& b) {
  return a.has_data() && b.has_data() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.data().SerializeAsString() == b.data().SerializeAsString();
}

const std::string& NameOf(const onnx::TensorProto& tensor) { return tensor.name(); }
const std::string& NameOf(const onnx::SparseTensorProto& tensor) { return tensor.values().name(); }
void SetName(onnx::TensorProto& tensor, const std::string& name) { tensor.set_name(name); }
void SetName(onnx::SparseTensorProto& tensor, const std::string& name) { tensor.mutable_values()->set_name(name); }

}  // namespace

ValueExporter::ValueExporter(const Program& block, const Program& original, const ValueExporter* parent)
    : block_(block), original_(original), parent_(parent) {
  by_name_.reserve(block.values_size());
  by_source_name_.reserve(original.values_size());
  for (const Value& value : original.values()) by_source_name_[value.name()].was = &value;
  for (const Value& value : block.values()) {
    const bool from_source = value.has_source_index() && value.source_index() < original.values_size();
    const History history = {&value, from_source ? &original.values(value.source_index()) : nullptr};
    by_name_[value.name()] = history;
    if (!from_source) continue;
    // A value that was copied by hand shares its origin with the first.
    History& origin = by_source_name_[history.was->name()];
    if (origin.now == nullptr) origin = history;
  }
}

ValueExporter::History ValueExporter::ByName(std::string_view name) const {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  return parent_ == nullptr ? History() : parent_->ByName(name);
}

ValueExporter::History ValueExporter::BySourceName(std::string_view source_name) const {
  if (const auto found = by_source_name_.find(source_name); found != by_source_name_.end()) return found->second;
  return parent_ == nullptr ? History() : parent_->BySourceName(source_name);
}

const std::string* ValueExporter::NewName(const std::string& source_name) const {
  if (source_name.empty()) return &source_name;
  const Value* value = BySourceName(source_name).now;
  return value == nullptr ? nullptr : &value->name();
}

// What the source left open and the Job has was inferred, and must not leak. Nothing is inferred for a given value.
void ValueExporter::Update(const History& value, bool is_given, ValueInfoProto& info) const {
  const Value& now = *value.now;
  const Value& was = *value.was;
  info.set_name(now.name());
  const bool new_dtype = now.dtype() != was.dtype() || !std::ranges::equal(now.containers(), was.containers());
  if ((new_dtype && (is_given || was.dtype() != DTYPE_UNSPECIFIED)) ||
      (now.shape() != was.shape() && (is_given || !was.shape().empty()))) {
    *info.mutable_type() = ExportType(now);
  }
}

void ValueExporter::ExportInterface(const onnx::GraphProto& source, bool inputs, onnx::GraphProto& graph) const {
  const RepeatedPtrField<ValueInfoProto>& own = inputs ? source.input() : source.output();
  const RepeatedPtrField<std::string>& names = inputs ? block_.inputs() : block_.outputs();
  absl::flat_hash_map<std::string_view, const ValueInfoProto*> listed;
  for (const ValueInfoProto& info : own) listed.try_emplace(info.name(), &info);
  absl::flat_hash_map<std::string_view, const ValueInfoProto*> described;

  for (int i = 0; i < names.size(); ++i) {
    ValueInfoProto& info = inputs ? *graph.add_input() : *graph.add_output();
    const History value = ByName(names[i]);
    const std::string_view source_name = value.was == nullptr ? std::string_view() : value.was->name();
    if (value.was != nullptr && listed.contains(source_name)) {
      info = i < own.size() && own[i].name() == source_name ? own[i] : *listed[source_name];
      Update(value, inputs && parent_ == nullptr, info);
      continue;
    }
    // A value that a cut has made an input or an output keeps its doc string and metadata, and needs all its type.
    if (described.empty()) {
      for (const auto* list : {&source.value_info(), &source.input(), &source.output()}) {
        for (const ValueInfoProto& other : *list) described.try_emplace(other.name(), &other);
      }
    }
    if (value.was != nullptr && described.contains(source_name)) info = *described[source_name];
    info.set_name(names[i]);
    if (value.now == nullptr) continue;
    Value declared;
    ImportType(info.type(), declared);
    if (declared.dtype() != value.now->dtype() || declared.shape() != value.now->shape()) {
      *info.mutable_type() = ExportType(*value.now);
    }
  }
}

void ValueExporter::ExportValueInfo(const RepeatedPtrField<ValueInfoProto>& source,
                                    RepeatedPtrField<ValueInfoProto>& infos) const {
  absl::flat_hash_set<std::string_view> interface(block_.inputs().begin(), block_.inputs().end());
  interface.insert(block_.outputs().begin(), block_.outputs().end());
  absl::flat_hash_set<std::string_view> old_interface(original_.inputs().begin(), original_.inputs().end());
  old_interface.insert(original_.outputs().begin(), original_.outputs().end());
  for (const ValueInfoProto& info : source) {
    const History value = BySourceName(info.name());
    if (info.name().empty()) *infos.Add() = info;
    if (value.now == nullptr || (interface.contains(value.now->name()) && !old_interface.contains(info.name())))
      continue;
    Update(value, /*is_given=*/false, *infos.Add() = info);
  }
}

absl::Status ValueExporter::ExportWeights(const onnx::GraphProto& source, onnx::GraphProto& graph) const {
  absl::flat_hash_map<std::string_view, std::vector<const Value*>> unchanged;  // By source name.
  std::vector<const Value*> changed;
  for (const Value& value : block_.values()) {
    const Value* was = by_name_.at(value.name()).was;
    if (was != nullptr && SameWeight(value, *was)) {
      unchanged[was->name()].push_back(&value);
    } else if (value.has_data()) {
      changed.push_back(&value);
    }
  }
  const auto copy_unchanged = [&](const auto& tensors, auto& copies) {
    for (const auto& tensor : tensors) {
      for (const Value* value : unchanged[NameOf(tensor)]) SetName(*copies.Add() = tensor, value->name());
    }
  };
  copy_unchanged(source.initializer(), *graph.mutable_initializer());
  copy_unchanged(source.sparse_initializer(), *graph.mutable_sparse_initializer());
  for (const Value* value : changed) {
    if (!IsInFull(value->data())) {
      return Error("value ", Quoted(value->name()), ": its type or its data is not that of the source's weight");
    }
    SetName(*graph.add_initializer() = ExportTensor(value->dtype(), value->shape(), value->data()), value->name());
  }
  return absl::OkStatus();
}

bool ValueExporter::QuantizationIsUnchanged(const History& value) const {
  return value.now != nullptr && value.was != nullptr &&
         std::ranges::equal(value.now->quantization(), value.was->quantization(),
                            [this](const auto& now, const auto& was) {
                              const std::string* name = NewName(was.value());
                              return now.key() == was.key() && name != nullptr && *name == now.value();
                            });
}

void ValueExporter::ExportQuantization(const onnx::GraphProto& source, onnx::GraphProto& graph) const {
  for (onnx::TensorAnnotation annotation : source.quantization_annotation()) {
    const auto local = by_source_name_.find(annotation.tensor_name());
    bool kept = local == by_source_name_.end() || QuantizationIsUnchanged(local->second);
    const auto rename = [&](std::string& name) {
      const std::string* new_name = NewName(name);
      kept &= new_name != nullptr;
      if (kept) name = std::string(*new_name);
    };
    if (annotation.has_tensor_name()) rename(*annotation.mutable_tensor_name());
    for (onnx::StringStringEntryProto& entry : *annotation.mutable_quant_parameter_tensor_names()) {
      if (entry.has_value()) rename(*entry.mutable_value());
    }
    if (kept) *graph.add_quantization_annotation() = std::move(annotation);
  }
  for (const Value& value : block_.values()) {
    if (value.quantization().empty() || QuantizationIsUnchanged(by_name_.at(value.name()))) continue;
    onnx::TensorAnnotation& annotation = *graph.add_quantization_annotation();
    annotation.set_tensor_name(value.name());
    for (const Value::Quantization& parameter : value.quantization()) {
      onnx::StringStringEntryProto& entry = *annotation.add_quant_parameter_tensor_names();
      entry.set_key(parameter.key());
      entry.set_value(parameter.value());
    }
  }
}

absl::Status ValueExporter::Export(const onnx::GraphProto& source, onnx::GraphProto& graph) const {
  ExportInterface(source, /*inputs=*/true, graph);
  ExportInterface(source, /*inputs=*/false, graph);
  ExportValueInfo(source.value_info(), *graph.mutable_value_info());
  ExportQuantization(source, graph);
  return ExportWeights(source, graph);
}

}  // namespace preflight::onnx_format
