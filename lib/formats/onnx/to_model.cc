#include "lib/formats/onnx/to_model.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/onnx/attributes.h"
#include "lib/formats/onnx/value_export.h"
#include "lib/program/edit.h"

namespace preflight::onnx_format {
namespace {

using google::protobuf::Message;
using google::protobuf::RepeatedPtrField;
using onnx::AttributeProto;
using onnx::NodeProto;

bool Same(const Message& a, const Message& b) { return a.SerializeAsString() == b.SerializeAsString(); }

template <typename Element>
bool Same(const RepeatedPtrField<Element>& a, const RepeatedPtrField<Element>& b) {
  return std::ranges::equal(a, b, [](const Element& x, const Element& y) { return Same(x, y); });
}

template <typename Element>
const Element& ElementOrEmpty(const RepeatedPtrField<Element>& list, int i) {
  return i >= 0 && i < list.size() ? list[i] : Element::default_instance();
}

// Somewhere to move a list to while it is written anew. Within one arena, that copies nothing.
template <typename Part>
Part& Scratch(Message& beside) {
  return *google::protobuf::Arena::Create<Part>(beside.GetArena());
}

void UpdateOpsets(const Program& block, const Program& original, RepeatedPtrField<onnx::OperatorSetIdProto>& opsets) {
  if (Same(block.opsets(), original.opsets())) return;
  opsets.Clear();
  for (const Opset& opset : block.opsets()) {
    opsets.Add()->set_domain(opset.domain());
    opsets.rbegin()->set_version(opset.version());
  }
}

void AddEntry(const std::string& key, const std::string& value,
              RepeatedPtrField<onnx::StringStringEntryProto>& entries) {
  entries.Add()->set_key(key);
  entries.rbegin()->set_value(value);
}

void UpdateBindings(const Program& block, RepeatedPtrField<onnx::StringStringEntryProto>& bindings) {
  bindings.Clear();
  for (const Assignment& assignment : block.assignments()) AddEntry(assignment.target(), assignment.value(), bindings);
}

// Attributes that hold graphs are left alone if `graphs_are_blocks`.
absl::Status UpdateAttributes(const RepeatedPtrField<Attribute>& attributes,
                              const RepeatedPtrField<Attribute>& original, bool graphs_are_blocks,
                              RepeatedPtrField<AttributeProto>& protos) {
  if (Same(attributes, original)) return absl::OkStatus();
  EraseIf(protos, [&](const AttributeProto& proto) {
    return !(graphs_are_blocks && HoldsGraphs(proto)) &&
           std::ranges::count(attributes, proto.name(), &Attribute::name) == 0;
  });
  for (const Attribute& attribute : attributes) {
    const auto was = std::ranges::find(original, attribute.name(), &Attribute::name);
    if (was != original.end() && Same(attribute, *was)) continue;
    if (attribute.has_checksum() || !IsInFull(attribute.tensor().data())) {
      return Error("attribute ", Quoted(attribute.name()), ": its content is not that of the source's attribute");
    }
    const auto found = std::ranges::find(protos, attribute.name(), &AttributeProto::name);
    AttributeProto& proto = found == protos.end() ? *protos.Add() : *found;
    AttributeProto updated = ExportAttribute(attribute);
    if (!updated.has_type()) updated.set_type(proto.has_type() ? proto.type() : AttributeProto::INTS);
    if (proto.has_doc_string()) updated.set_doc_string(proto.doc_string());
    proto = std::move(updated);
  }
  return absl::OkStatus();
}

// A sharding spec names one of its node's operands or results.
void UpdateSharding(const Op& op, const ValueExporter& values, NodeProto& node) {
  for (onnx::NodeDeviceConfigurationProto& configuration : *node.mutable_device_configurations()) {
    for (onnx::ShardingSpecProto& spec : *configuration.mutable_sharding_spec()) {
      if (spec.tensor_name().empty()) continue;
      const auto input = std::ranges::find(node.input(), spec.tensor_name()) - node.input().begin();
      const auto output = std::ranges::find(node.output(), spec.tensor_name()) - node.output().begin();
      if (input < std::min(node.input_size(), op.inputs_size())) {
        spec.set_tensor_name(op.inputs(static_cast<int>(input)).value());
      } else if (output < std::min(node.output_size(), op.outputs_size())) {
        spec.set_tensor_name(op.outputs(static_cast<int>(output)).value());
      } else if (const std::string* name = values.NewName(spec.tensor_name())) {
        spec.set_tensor_name(*name);
      }
    }
  }
}

absl::Status UpdateGraph(const Program& block, const Program& original, const ValueExporter& values,
                         onnx::GraphProto& graph);

std::vector<const Program*> BlocksIn(const Op& op, const std::string& slot) {
  std::vector<const Program*> blocks;
  for (const Program& block : op.blocks()) {
    if (block.slot() == slot) blocks.push_back(&block);
  }
  return blocks;
}

absl::Status UpdateSubgraphs(const Op& op, const Op& original, const ValueExporter& values, NodeProto& node) {
  EraseIf(*node.mutable_attribute(),
          [&](const AttributeProto& proto) { return HoldsGraphs(proto) && BlocksIn(op, proto.name()).empty(); });
  for (const Program& block : op.blocks()) {
    if (block.slot().empty()) return Error("ONNX needs a slot, such as \"body\", for each of its blocks");
    if (std::ranges::count(node.attribute(), block.slot(), &AttributeProto::name) == 0) {
      node.add_attribute()->set_name(block.slot());
    }
  }
  for (AttributeProto& proto : *node.mutable_attribute()) {
    const std::vector<const Program*> blocks = BlocksIn(op, proto.name());
    const std::vector<const Program*> originals = BlocksIn(original, proto.name());
    if (blocks.empty()) continue;
    if (!HoldsGraphs(proto)) proto.set_type(blocks.size() == 1 ? AttributeProto::GRAPH : AttributeProto::GRAPHS);
    const bool single = proto.has_g() || proto.type() == AttributeProto::GRAPH;
    if (single && blocks.size() > 1) return Error("it has more than one block in the slot ", Quoted(proto.name()));
    while (proto.graphs_size() > std::ssize(blocks)) proto.mutable_graphs()->RemoveLast();
    for (int i = 0; i < std::ssize(blocks); ++i) {
      if (!single && i == proto.graphs_size()) proto.add_graphs();
      const Program& was = i < std::ssize(originals) ? *originals[i] : Program::default_instance();
      RETURN_IF_ERROR(UpdateGraph(*blocks[i], was, ValueExporter(*blocks[i], was, &values),
                                  single ? *proto.mutable_g() : *proto.mutable_graphs(i)));
    }
  }
  return absl::OkStatus();
}

absl::Status UpdateNode(const Op& op, const Op& original, const ValueExporter& values, NodeProto& node) {
  if (op.type() != original.type()) node.set_op_type(op.type());
  if (op.domain() != original.domain()) node.set_domain(op.domain());
  if (op.overload() != original.overload()) node.set_overload(op.overload());
  if (op.name() != original.name()) node.set_name(op.name());
  UpdateSharding(op, values, node);
  node.clear_input();
  node.clear_output();
  for (const Operand& operand : op.inputs()) node.add_input(operand.value());
  for (const Result& result : op.outputs()) node.add_output(result.value());
  RETURN_IF_ERROR(UpdateAttributes(op.attributes(), original.attributes(), true, *node.mutable_attribute()));
  return op.blocks().empty() && original.blocks().empty() ? absl::OkStatus()
                                                          : UpdateSubgraphs(op, original, values, node);
}

// For a graph or a function.
template <typename Owner>
absl::Status UpdateNodes(const Program& block, const Program& original, const ValueExporter& values, Owner& owner) {
  Owner& source = Scratch<Owner>(owner);
  source.mutable_node()->Swap(owner.mutable_node());
  std::vector<int> uses(source.node_size());
  for (const Op& op : block.ops()) {
    if (!op.has_source_index()) continue;
    if (op.source_index() >= source.node_size())
      return Error("op ", OpLabel(op), ": the source has no such source_index");
    ++uses[op.source_index()];
  }
  for (const Op& op : block.ops()) {
    NodeProto& node = *owner.add_node();
    if (op.has_source_index() && --uses[op.source_index()] > 0) {
      node = source.node(op.source_index());
    } else if (op.has_source_index()) {
      node.Swap(source.mutable_node(op.source_index()));
    }
    const Op& was = ElementOrEmpty(original.ops(), op.has_source_index() ? op.source_index() : -1);
    if (const absl::Status status = UpdateNode(op, was, values, node); !status.ok())
      return At("op " + OpLabel(op), status);
  }
  return absl::OkStatus();
}

absl::Status UpdateGraph(const Program& block, const Program& original, const ValueExporter& values,
                         onnx::GraphProto& graph) {
  if (block.name() != original.name()) graph.set_name(block.name());
  auto& source = Scratch<onnx::GraphProto>(graph);
  source.mutable_input()->Swap(graph.mutable_input());
  source.mutable_output()->Swap(graph.mutable_output());
  source.mutable_value_info()->Swap(graph.mutable_value_info());
  source.mutable_initializer()->Swap(graph.mutable_initializer());
  source.mutable_sparse_initializer()->Swap(graph.mutable_sparse_initializer());
  source.mutable_quantization_annotation()->Swap(graph.mutable_quantization_annotation());
  RETURN_IF_ERROR(values.Export(source, graph));
  return UpdateNodes(block, original, values, graph);
}

absl::Status UpdateTraining(const TrainingStage& stage, const TrainingStage& original, const ValueExporter& main,
                            onnx::TrainingInfoProto& training) {
  const auto has_code = [](const Program& block) { return !block.ops().empty() || !block.values().empty(); };
  const ValueExporter algorithm(stage.algorithm(), original.algorithm(), &main);
  if (training.has_algorithm() || has_code(stage.algorithm())) {
    RETURN_IF_ERROR(UpdateGraph(stage.algorithm(), original.algorithm(), algorithm, *training.mutable_algorithm()));
  }
  if (training.has_initialization() || has_code(stage.initialization())) {
    const ValueExporter values(stage.initialization(), original.initialization(), &algorithm);
    RETURN_IF_ERROR(
        UpdateGraph(stage.initialization(), original.initialization(), values, *training.mutable_initialization()));
  }
  UpdateBindings(stage.algorithm(), *training.mutable_update_binding());
  UpdateBindings(stage.initialization(), *training.mutable_initialization_binding());
  return absl::OkStatus();
}

absl::Status UpdateFunction(const Function& function, const Function& original, onnx::FunctionProto& proto) {
  if (function.domain() != original.domain()) proto.set_domain(function.domain());
  if (function.type() != original.type()) proto.set_name(function.type());
  if (function.overload() != original.overload()) proto.set_overload(function.overload());
  UpdateOpsets(function.body(), original.body(), *proto.mutable_opset_import());
  RETURN_IF_ERROR(UpdateAttributes(function.default_attributes(), original.default_attributes(), false,
                                   *proto.mutable_attribute_proto()));
  *proto.mutable_input() = function.body().inputs();
  *proto.mutable_output() = function.body().outputs();
  const ValueExporter values(function.body(), original.body(), nullptr);
  const RepeatedPtrField<onnx::ValueInfoProto> infos = proto.value_info();
  proto.clear_value_info();
  values.ExportValueInfo(infos, *proto.mutable_value_info());
  return UpdateNodes(function.body(), original.body(), values, proto);
}

absl::Status UpdateFunctions(const Program& program, const Program& original, onnx::ModelProto& model) {
  auto& source = Scratch<onnx::ModelProto>(model);
  source.mutable_functions()->Swap(model.mutable_functions());
  const auto key = [](const Function& f) { return std::tuple(f.domain(), f.type(), f.overload()); };
  absl::flat_hash_map<std::tuple<std::string, std::string, std::string>, int> positions;
  for (int i = 0; i < original.functions_size(); ++i) positions[key(original.functions(i))] = i;
  for (const Function& function : program.functions()) {
    const int position = positions.try_emplace(key(function), -1).first->second;
    onnx::FunctionProto& proto = *model.add_functions();
    if (position >= 0) proto.Swap(source.mutable_functions(position));
    RETURN_IF_ERROR(At("function " + Quoted(function.type()),
                       UpdateFunction(function, ElementOrEmpty(original.functions(), position), proto)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status UpdateModel(const Program& program, const Program& original, onnx::ModelProto& model) {
  UpdateOpsets(program, original, *model.mutable_opset_import());
  if (!Same(program.metadata(), original.metadata())) {
    model.clear_metadata_props();
    for (const Property& property : program.metadata())
      AddEntry(property.key(), property.text(), *model.mutable_metadata_props());
  }
  const ValueExporter values(program, original, nullptr);
  RETURN_IF_ERROR(UpdateGraph(program, original, values, *model.mutable_graph()));

  while (model.training_info_size() > program.training_size()) model.mutable_training_info()->RemoveLast();
  for (int i = 0; i < program.training_size(); ++i) {
    if (i == model.training_info_size()) model.add_training_info();
    RETURN_IF_ERROR(UpdateTraining(program.training(i), ElementOrEmpty(original.training(), i), values,
                                   *model.mutable_training_info(i)));
  }
  return UpdateFunctions(program, original, model);
}

}  // namespace preflight::onnx_format
