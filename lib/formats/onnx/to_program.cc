#include "lib/formats/onnx/to_program.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/onnx/attributes.h"
#include "lib/formats/onnx/op_table.h"
#include "lib/formats/onnx/types.h"

namespace preflight::onnx_format {
namespace {

using google::protobuf::RepeatedPtrField;

void ImportOpsets(const RepeatedPtrField<onnx::OperatorSetIdProto>& opsets, Program& block) {
  for (const onnx::OperatorSetIdProto& from : opsets) {
    Opset& opset = *block.add_opsets();
    opset.set_domain(ForceUtf8(from.domain()));
    opset.set_version(from.version());
  }
}

void ImportBindings(const RepeatedPtrField<onnx::StringStringEntryProto>& bindings, Program& block) {
  for (const onnx::StringStringEntryProto& binding : bindings) {
    Assignment& assignment = *block.add_assignments();
    assignment.set_target(binding.key());
    assignment.set_value(binding.value());
  }
}

// Converts one graph or function body.
class BlockImporter {
 public:
  BlockImporter(const TensorReader& tensors, const BlockImporter* parent, Program& block)
      : tensors_(tensors), parent_(parent), block_(block) {}

  absl::Status Import(const onnx::GraphProto& graph) {
    block_.set_name(ForceUtf8(graph.name()));
    values_.reserve(graph.input_size() + graph.initializer_size() + graph.node_size());
    for (const onnx::ValueInfoProto& input : graph.input()) {
      block_.add_inputs(input.name());
      ImportType(input.type(), Declare(input.name()));
    }
    for (const onnx::TensorProto& tensor : graph.initializer()) RETURN_IF_ERROR(AddWeight(tensor.name(), tensor));
    for (const onnx::SparseTensorProto& tensor : graph.sparse_initializer()) {
      RETURN_IF_ERROR(AddWeight(tensor.values().name(), tensor));
    }
    DeclareResults(graph.node());
    for (const onnx::ValueInfoProto& output : graph.output()) {
      block_.add_outputs(output.name());
      AddType(output);
    }
    AddValueInfo(graph.value_info());
    for (const onnx::TensorAnnotation& annotation : graph.quantization_annotation()) AddQuantization(annotation);
    return ImportNodes(graph.node());
  }

  absl::Status Import(const onnx::FunctionProto& function) {
    ImportOpsets(function.opset_import(), block_);
    *block_.mutable_inputs() = function.input();
    *block_.mutable_outputs() = function.output();
    for (const std::string& input : function.input()) Declare(input);
    DeclareResults(function.node());
    AddValueInfo(function.value_info());
    return ImportNodes(function.node());
  }

 private:
  Value& Declare(const std::string& name) {
    Value*& value = values_[name];
    if (value == nullptr) {
      value = block_.add_values();
      value->set_name(name);
      value->set_source_index(block_.values_size() - 1);
    }
    return *value;
  }

  // Graph surgery leaves notes about values that are gone. Those names are declared, so that they travel too.
  Value& FindOrDeclare(const std::string& name) {
    for (const BlockImporter* scope = this; scope != nullptr; scope = scope->parent_) {
      if (const auto found = scope->values_.find(name); found != scope->values_.end()) return *found->second;
    }
    return Declare(name);
  }

  void DeclareResults(const RepeatedPtrField<onnx::NodeProto>& nodes) {
    for (const onnx::NodeProto& node : nodes) {
      for (const std::string& output : node.output()) {
        if (!output.empty()) Declare(output);
      }
    }
  }

  template <typename Tensor>
  absl::Status AddWeight(const std::string& name, const Tensor& tensor) {
    Value& value = Declare(name);
    if (value.has_data()) return Error("there are two initializers called ", Quoted(name));
    ASSIGN_OR_RETURN(Attribute::Tensor description, At("initializer " + Quoted(name), tensors_.Read(tensor)));
    value.clear_containers();
    value.set_dtype(description.dtype());
    value.set_shape(description.shape());
    *value.mutable_data() = std::move(*description.mutable_data());
    return absl::OkStatus();
  }

  // The first declaration that has a shape counts.
  void AddType(const onnx::ValueInfoProto& info) {
    const auto found = values_.find(info.name());
    if (found == values_.end() || !found->second->shape().empty() || !info.has_type()) return;
    ImportType(info.type(), *found->second);
  }

  void AddValueInfo(const RepeatedPtrField<onnx::ValueInfoProto>& infos) {
    for (const onnx::ValueInfoProto& info : infos) {
      if (info.name().empty()) continue;
      FindOrDeclare(info.name());
      AddType(info);
    }
  }

  void AddQuantization(const onnx::TensorAnnotation& annotation) {
    if (annotation.tensor_name().empty()) return;
    Value& value = FindOrDeclare(annotation.tensor_name());
    for (const onnx::StringStringEntryProto& entry : annotation.quant_parameter_tensor_names()) {
      if (!entry.value().empty()) FindOrDeclare(entry.value());
      // What a subgraph says of an outer value holds only there, and stays in the source.
      if (!values_.contains(value.name())) continue;
      Value::Quantization& parameter = *value.add_quantization();
      parameter.set_key(ForceUtf8(entry.key()));
      parameter.set_value(entry.value());
    }
  }

  absl::Status ImportNodes(const RepeatedPtrField<onnx::NodeProto>& nodes) {
    for (const Value& value : block_.values()) {
      if (!IsUtf8(value.name())) return Error("the name ", Quoted(ForceUtf8(value.name())), " is not UTF-8");
    }
    for (int i = 0; i < nodes.size(); ++i) {
      Op& op = *block_.add_ops();
      op.set_source_index(i);
      if (const absl::Status status = ImportNode(nodes[i], op); !status.ok()) {
        return At(absl::StrCat("node ", i, " (", Printable(op.type()), ")"), status);
      }
    }
    return absl::OkStatus();
  }

  absl::Status ImportNode(const onnx::NodeProto& node, Op& op) {
    op.set_type(ForceUtf8(node.op_type()));
    if (!node.domain().empty()) op.set_domain(ForceUtf8(node.domain()));
    if (!node.overload().empty()) op.set_overload(ForceUtf8(node.overload()));
    if (!node.name().empty()) op.set_name(ForceUtf8(node.name()));
    for (const std::string& input : node.input()) op.add_inputs()->set_value(input);
    for (const std::string& output : node.output()) op.add_outputs()->set_value(output);
    const OpTraits& traits = TraitsOf(op);
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      const bool names_values = std::ranges::count(traits.attributes_that_name_values, attribute.name()) > 0;
      const absl::Status status = HoldsGraphs(attribute)
                                      ? ImportGraphs(attribute, op)
                                      : ImportAttribute(attribute, names_values, tensors_, *op.add_attributes());
      if (!status.ok()) return At("attribute " + Quoted(attribute.name()), status);
    }
    ApplyTraits(traits, op);
    return absl::OkStatus();
  }

  absl::Status ImportGraphs(const onnx::AttributeProto& attribute, Op& op) const {
    for (int i = 0; i < (attribute.has_g() ? 1 : attribute.graphs_size()); ++i) {
      Program& block = *op.add_blocks();
      block.set_slot(ForceUtf8(attribute.name()));
      RETURN_IF_ERROR(
          BlockImporter(tensors_, this, block).Import(attribute.has_g() ? attribute.g() : attribute.graphs(i)));
    }
    return absl::OkStatus();
  }

  void ApplyTraits(const OpTraits& traits, Op& op) {
    op.set_role(traits.role);
    op.set_control(traits.control);
    if (traits.shape_only_operand >= 0 && traits.shape_only_operand < op.inputs_size()) {
      op.mutable_inputs(traits.shape_only_operand)->set_shape_only(true);
    }
    if (op.outputs().empty() || op.outputs(0).value().empty()) return;
    if (traits.is_constant) Declare(op.outputs(0).value()).set_persistent(true);
    if (traits.alias != OpTraits::Alias::kNone && !op.inputs().empty()) {
      op.mutable_outputs(0)->set_alias_of(op.inputs(0).value());
      op.mutable_outputs(0)->set_view(traits.alias == OpTraits::Alias::kView);
    }
  }

  const TensorReader& tensors_;
  const BlockImporter* parent_;
  Program& block_;
  absl::flat_hash_map<std::string_view, Value*> values_;
};

}  // namespace

absl::Status ToProgram(const onnx::ModelProto& model, const TensorReader& tensors, Program& program) {
  ImportOpsets(model.opset_import(), program);
  for (const onnx::StringStringEntryProto& entry : model.metadata_props()) {
    Property& property = *program.add_metadata();
    property.set_key(ForceUtf8(entry.key()));
    property.set_text(ForceUtf8(entry.value()));
  }
  BlockImporter main(tensors, nullptr, program);
  RETURN_IF_ERROR(main.Import(model.graph()));

  for (const onnx::TrainingInfoProto& training : model.training_info()) {
    TrainingStage& stage = *program.add_training();
    BlockImporter algorithm(tensors, &main, *stage.mutable_algorithm());
    RETURN_IF_ERROR(At("training_info", algorithm.Import(training.algorithm())));
    BlockImporter initialization(tensors, &algorithm, *stage.mutable_initialization());
    RETURN_IF_ERROR(At("training_info", initialization.Import(training.initialization())));
    ImportBindings(training.update_binding(), *stage.mutable_algorithm());
    ImportBindings(training.initialization_binding(), *stage.mutable_initialization());
  }
  for (const onnx::FunctionProto& from : model.functions()) {
    Function& function = *program.add_functions();
    function.set_domain(ForceUtf8(from.domain()));
    function.set_type(ForceUtf8(from.name()));
    function.set_overload(ForceUtf8(from.overload()));
    const std::string place = "function " + Quoted(function.type());
    for (const onnx::AttributeProto& attribute : from.attribute_proto()) {
      RETURN_IF_ERROR(At(place, ImportAttribute(attribute, false, tensors, *function.add_default_attributes())));
    }
    RETURN_IF_ERROR(At(place, BlockImporter(tensors, nullptr, *function.mutable_body()).Import(from)));
  }
  return absl::OkStatus();
}

}  // namespace preflight::onnx_format
