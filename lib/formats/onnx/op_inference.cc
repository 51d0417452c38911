#include "lib/formats/onnx/op_inference.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "absl/strings/ascii.h"
#include "lib/base/last_resort.h"
#include "lib/base/status.h"
#include "lib/formats/onnx/attributes.h"
#include "lib/formats/onnx/op_table.h"
#include "lib/formats/onnx/types.h"
#include "onnx/defs/schema.h"
#include "onnx/shape_inference/implementation.h"

namespace preflight::onnx_format {
namespace {

using onnx::TypeProto;

onnx::NodeProto ToNode(const Op& op, const onnx::OpSchema& schema) {
  onnx::NodeProto node;
  node.set_op_type(op.type());
  for (const Operand& operand : op.inputs()) node.add_input(operand.value());
  for (const Result& result : op.outputs()) node.add_output(result.value());
  for (const Attribute& attribute : op.attributes()) {
    onnx::AttributeProto& proto = *node.add_attribute() = ExportAttribute(attribute);
    const auto defined = schema.attributes().find(attribute.name());
    if (!proto.has_type() && defined != schema.attributes().end()) proto.set_type(defined->second.type);
  }
  for (const Program& block : op.blocks()) {
    onnx::AttributeProto& proto = *node.add_attribute();
    proto.set_name(block.slot());
    proto.set_type(onnx::AttributeProto::GRAPH);
    proto.mutable_g();
  }
  return node;
}

// Slips that the schemas let through, and on which some inference function crashes or loops for ever.
absl::Status CheckPlausible(const Op& op, Operands operands) {
  int rank = -1;
  for (const Fact* operand : operands) {
    if (operand == nullptr) continue;
    if (!operand->type.tensor_type().has_shape()) rank = std::numeric_limits<int>::max() - 1;
    rank = std::max(rank, operand->type.tensor_type().shape().dim_size());
  }
  for (const Attribute& attribute : op.attributes()) {
    const std::string& name = attribute.name();
    const int64_t number = attribute.int_value();
    const bool bad_count = (name == "num_outputs" && number != op.outputs_size()) ||
                           (name == "num_scan_inputs" && (number < 0 || number > op.inputs_size())) ||
                           (name.ends_with("num_heads") && number < 0);
    // Some ops count the axes of their result, which can have one more.
    if (bad_count || (name == "axis" && number < -(rank + 1))) return Error("its ", name, " cannot be ", number);
  }
  const Fact* sizes = OperandAt(operands, TraitsOf(op).sizes_operand);
  const std::optional<std::vector<int64_t>> length = sizes == nullptr ? std::nullopt : KnownDims(sizes->type);
  if (length && !FollowedCount(*length))
    return Error("its result would have over ", kMostElementsFollowed, " dimensions");
  return absl::OkStatus();
}

// Answers the questions that ONNX's inference functions ask about one op.
class Context final : public onnx::InferenceContext, public onnx::GraphInferencer {
 public:
  Context(const onnx::OpSchema& schema, const onnx::NodeProto& node, Operands operands, BlockInference infer_block,
          std::vector<Fact>& results)
      : schema_(schema), node_(node), operands_(operands), infer_block_(infer_block), results_(results) {}

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = std::ranges::find(node_.attribute(), name, &onnx::AttributeProto::name);
    if (found != node_.attribute().end()) return &*found;
    // Some inference functions assume another default than their schema has. STFT's does for "onesided".
    const auto defined = schema_.attributes().find(name);
    const bool has_default = defined != schema_.attributes().end() && defined->second.default_value.has_type();
    return has_default ? &defined->second.default_value : nullptr;
  }

  size_t getNumInputs() const override { return operands_.size(); }
  size_t getNumOutputs() const override { return results_.size(); }
  TypeProto* getOutputType(size_t i) override { return &results_.at(i).type; }
  const TypeProto* getInputType(size_t i) const override {
    return operands_.at(i) == nullptr ? nullptr : &operands_[i]->type;
  }
  const onnx::SparseTensorProto* getInputSparseData(size_t /*i*/) const override { return nullptr; }

  const onnx::TensorProto* getInputData(size_t i) const override {
    const Fact* operand = operands_.at(i);
    if (operand == nullptr || !operand->elements) return nullptr;
    Data data;
    for (const Element& element : *operand->elements) {
      if (const auto* integer = std::get_if<int64_t>(&element)) {
        data.add_ints(*integer);
      } else if (!std::holds_alternative<double>(element)) {
        return nullptr;
      } else if (operand->element_type() == onnx::TensorProto::FLOAT) {
        data.add_floats(static_cast<float>(std::get<double>(element)));
      } else {
        data.add_doubles(std::get<double>(element));
      }
    }
    const std::string shape = ShapeOfDims(KnownDims(operand->type).value_or(std::vector<int64_t>()));
    return &tensors_.emplace_back(ExportTensor(ToDType(operand->element_type()), shape, data));
  }

  // A list of sizes of which only some, or only the length, is known. That still gives the rank of a result.
  const onnx::TensorShapeProto* getSymbolicInput(size_t i) const override {
    const Fact* operand = operands_.at(i);
    if (operand == nullptr || operand->element_type() != onnx::TensorProto::INT64) return nullptr;
    const std::optional<std::vector<int64_t>> dims = KnownDims(operand->type);
    if (!dims || dims->size() != 1 || !FollowedCount(*dims)) return nullptr;
    onnx::TensorShapeProto& shape = shapes_.emplace_back();
    for (const Element& element : operand->elements.value_or(Elements(dims->front()))) {
      SetDim(element, *shape.add_dim());
    }
    return &shape;
  }

  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& slot) override {
    slot_ = slot;
    return this;
  }

  std::vector<const TypeProto*> doInferencing(const std::vector<const TypeProto*>& input_types,
                                              const std::vector<const onnx::TensorProto*>& /*input_data*/) override {
    std::vector<TypeProto> inputs;
    inputs.reserve(input_types.size());
    for (const TypeProto* type : input_types) inputs.push_back(type == nullptr ? TypeProto() : *type);
    block_outputs_ = infer_block_(slot_, std::move(inputs));
    std::vector<const TypeProto*> outputs;
    outputs.reserve(block_outputs_.size());
    for (const TypeProto& type : block_outputs_) outputs.push_back(&type);
    return outputs;
  }

 private:
  const onnx::OpSchema& schema_;
  const onnx::NodeProto& node_;
  Operands operands_;
  BlockInference infer_block_;
  std::vector<Fact>& results_;
  std::string slot_;
  std::vector<TypeProto> block_outputs_;
  mutable std::deque<onnx::TensorProto> tensors_;
  mutable std::deque<onnx::TensorShapeProto> shapes_;
};

// A few ops have no inference of their own, only a definition in terms of other ops.
void InferFromDefinition(const onnx::FunctionProto& definition, const onnx::NodeProto& node, Operands operands,
                         std::vector<Fact>& results) {
  std::vector<TypeProto> inputs;
  for (const Fact* operand : operands) inputs.push_back(operand == nullptr ? TypeProto() : operand->type);
  std::vector<TypeProto> outputs = onnx::shape_inference::InferFunctionOutputTypes(
      definition, inputs, {node.attribute().begin(), node.attribute().end()});
  for (size_t i = 0; i < std::min(outputs.size(), results.size()); ++i) results[i].type = std::move(outputs[i]);
}

}  // namespace

absl::Status InferOp(const Op& op, int64_t opset_version, Operands operands, BlockInference infer_block,
                     std::vector<Fact>& results) {
  const int version = static_cast<int>(std::clamp<int64_t>(opset_version, 0, std::numeric_limits<int>::max()));
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Instance()->GetSchema(op.type(), version, std::string(CanonicalDomain(op.domain())));
  if (schema == nullptr || schema->deprecated()) return absl::OkStatus();
  try {
    const onnx::NodeProto node = ToNode(op, *schema);
    // The inference functions take for granted what this checks.
    schema->Verify(node);
    if (std::ranges::any_of(operands, [](const Fact* operand) { return operand != nullptr && !operand->typed(); })) {
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(CheckPlausible(op, operands));
    const CrashBlame blame("the model has an op so malformed that ONNX's shape inference crashes on it: ", op.type(),
                           op.name());
    if (schema->has_type_and_shape_inference_function()) {
      Context context(*schema, node, operands, infer_block, results);
      schema->GetTypeAndShapeInferenceFunction()(context);
    } else if (schema->HasFunction() && TraitsOf(op).results_like_operand == 0) {
      InferFromDefinition(*schema->GetFunction(), node, operands, results);
    }
  } catch (const std::exception& error) {
    std::ranges::fill(results, Fact());
    return Error(OneLine(error.what()));
  }
  return absl::OkStatus();
}

std::string OneLine(std::string_view message) {
  std::string line(message);
  std::ranges::replace_if(line, absl::ascii_isspace, ' ');
  absl::RemoveExtraAsciiWhitespace(&line);
  return line;
}

}  // namespace preflight::onnx_format
