#include "lib/formats/onnx/op_table.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"

namespace preflight::onnx_format {
namespace {

using Key = std::pair<std::string_view, std::string_view>;
using Alias = OpTraits::Alias;

constexpr std::string_view kTraining = "ai.onnx.preview.training";
constexpr std::string_view kMicrosoft = "com.microsoft";

absl::flat_hash_map<Key, OpTraits> MakeTable() {
  return {
      {{"", "Shape"}, {.shape_only_operand = 0}},
      {{"", "Size"}, {.shape_only_operand = 0}},
      {{"", "EyeLike"}, {.shape_only_operand = 0}},
      {{"", "RandomNormalLike"}, {.shape_only_operand = 0}},
      {{"", "RandomUniformLike"}, {.shape_only_operand = 0}},
      {{"", "CastLike"}, {.shape_only_operand = 1}},

      {{"", "Identity"}, {.alias = Alias::kIdentity}},
      {{"", "Reshape"}, {.sizes_operand = 1, .alias = Alias::kView}},
      {{"", "Flatten"}, {.alias = Alias::kView}},
      {{"", "Squeeze"}, {.alias = Alias::kView}},
      {{"", "Unsqueeze"}, {.alias = Alias::kView}},
      {{"", "Constant"}, {.is_constant = true}},

      {{"", "ConstantOfShape"}, {.sizes_operand = 0}},
      {{"", "Expand"}, {.sizes_operand = 1}},
      {{"", "AffineGrid"}, {.sizes_operand = 1}},

      {{"", "If"}, {.control = Op::BRANCH}},
      {{"", "Loop"}, {.control = Op::LOOP}},
      {{"", "Scan"}, {.control = Op::LOOP}},
      {{"", "SequenceMap"}, {.control = Op::LOOP}},

      {{"", "Dropout"}, {.results_like_operand = 2, .training_operand = 2}},
      {{"", "BatchNormalization"}, {.results_like_operand = 1, .training_attribute = "training_mode"}},
      {{kTraining, "Gradient"}, {.role = Op::BACKWARD, .attributes_that_name_values = {"xs", "zs", "y"}}},
      {{kTraining, "Adagrad"}, {.role = Op::OPTIMIZER}},
      {{kTraining, "Adam"}, {.role = Op::OPTIMIZER}},
      {{kTraining, "Momentum"}, {.role = Op::OPTIMIZER}},

      {{"", "GroupNormalization"}, {.results_like_operand = 1}},
      {{"", "MeanVarianceNormalization"}, {.results_like_operand = 1}},
      {{"", "SimplifiedLayerNormalization"}, {.results_like_operand = 1}},
      {{kMicrosoft, "BiasGelu"}, {.results_like_operand = 1}},
      {{kMicrosoft, "FastGelu"}, {.results_like_operand = 1}},
      {{kMicrosoft, "Gelu"}, {.results_like_operand = 1}},
      {{kMicrosoft, "QuickGelu"}, {.results_like_operand = 1}},
      {{kMicrosoft, "RotaryEmbedding"}, {.results_like_operand = 1}},
      {{kMicrosoft, "SkipLayerNormalization"}, {.results_like_operand = 1}},
      {{kMicrosoft, "SkipSimplifiedLayerNormalization"}, {.results_like_operand = 1}},
  };
}

}  // namespace

const OpTraits& TraitsOf(const Op& op) {
  static const absl::NoDestructor<absl::flat_hash_map<Key, OpTraits>> kTable(MakeTable());
  static const absl::NoDestructor<OpTraits> kDefault;
  const auto found = kTable->find(Key(CanonicalDomain(op.domain()), op.type()));
  return found == kTable->end() ? *kDefault : found->second;
}

std::string_view CanonicalDomain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

const Attribute* FindAttribute(const Op& op, std::string_view name) {
  const auto found = std::ranges::find(op.attributes(), name, &Attribute::name);
  return found == op.attributes().end() ? nullptr : &*found;
}

}  // namespace preflight::onnx_format
