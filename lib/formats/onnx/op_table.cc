#include "lib/formats/onnx/op_table.h"

#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"

namespace preflight::onnx_format {
namespace {

using Key = std::pair<std::string_view, std::string_view>;
using Alias = OpTraits::Alias;

constexpr std::string_view kTraining = "ai.onnx.preview.training";
constexpr std::string_view kMicrosoft = "com.microsoft";

constexpr std::string_view kElementwise =
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu "
    "Clip Cos Cosh Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Mish Mod Mul Neg Not Or PRelu Pow "
    "Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Swish Tan Tanh "
    "ThresholdedRelu Where Xor";

absl::flat_hash_map<Key, OpTraits> MakeTable() {
  absl::flat_hash_map<Key, OpTraits> table = {
      {{"", "Shape"}, {.shape_only_operand = 0}},
      {{"", "Size"}, {.shape_only_operand = 0}},
      {{"", "EyeLike"}, {.shape_only_operand = 0}},
      {{"", "RandomNormalLike"}, {.shape_only_operand = 0}},
      {{"", "RandomUniformLike"}, {.shape_only_operand = 0, .draws_mask = true}},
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
      {{"", "Bernoulli"}, {.draws_mask = true}},
      {{"", "RandomUniform"}, {.draws_mask = true}},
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
  for (const std::string_view type : absl::StrSplit(kElementwise, ' ')) table[Key("", type)].elementwise = true;
  for (const std::string_view type : {"BiasGelu", "FastGelu", "Gelu", "QuickGelu"})
    table[Key(kMicrosoft, type)].elementwise = true;
  return table;
}

}  // namespace

const OpTraits& TraitsOf(const Op& op) {
  static const absl::NoDestructor<absl::flat_hash_map<Key, OpTraits>> kTable(MakeTable());
  static const absl::NoDestructor<OpTraits> kDefault;
  const auto found = kTable->find(Key(CanonicalDomain(op.domain()), op.type()));
  return found == kTable->end() ? *kDefault : found->second;
}

std::string_view CanonicalDomain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

}  // namespace preflight::onnx_format
