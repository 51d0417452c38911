#include "lib/testing/random_program.h"

#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace preflight {
namespace {

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  void Fill(Program& block, std::vector<std::string> visible, int depth) {
    if (depth > 0 && OneIn(3)) block.add_inputs(Declare(block, Pick(visible)).name());
    for (int i = Below(2) + (depth == 0 ? 1 : 0); i > 0; --i)
      block.add_inputs(visible.emplace_back(Declare(block, NewName()).name()));
    for (int i = Below(3); i > 0; --i) {
      Value& weight = Declare(block, visible.emplace_back(NewName()));
      weight.mutable_parameter()->set_need_clip(OneIn(2));
      weight.mutable_parameter()->set_learning_rate_scale(Number<double, uint64_t>());
      weight.mutable_data()->set_checksum(absl::StrCat("xxh3:", random_()));
      weight.set_stop_gradient(OneIn(2));
    }
    for (int i = Below(depth == 0 ? 14 : 4); i > 0; --i) AddOp(block, visible, depth);
    block.add_outputs(visible.back());
    if (OneIn(2)) block.add_outputs(Pick(visible));
  }

 private:
  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(size_t chances) { return Below(chances) == 0; }
  std::string Pick(const std::vector<std::string>& names) { return names[Below(names.size())]; }

  template <typename Float, typename Bits>
  Float Number() {
    if (OneIn(8)) return OneIn(2) ? -Float{0} : std::numeric_limits<Float>::infinity();
    const auto number = std::bit_cast<Float>(static_cast<Bits>(random_()));
    return std::isnan(number) ? std::numeric_limits<Float>::quiet_NaN() : number;
  }

  std::string NewName() {
    constexpr std::array kStems = {"t", "層.", "a \"b\"", "/x/y:", "\\", "#{", "é\n", "🙂"};
    return absl::StrCat(kStems[Below(kStems.size())], names_++);
  }

  Value& Declare(Program& block, const std::string& name) {
    Value& value = *block.add_values();
    value.set_name(name);
    value.set_dtype(OneIn(2) ? FLOAT32 : INT8);
    value.set_shape(absl::StrCat("[", Below(40), ", ", 1 + Below(9), "]"));
    return value;
  }

  void AddOp(Program& block, std::vector<std::string>& visible, int depth) {
    Op& op = *block.add_ops();
    op.set_type(absl::StrCat("Op", Below(4)));
    for (int i = 1 + Below(3); i > 0; --i) {
      op.add_inputs()->set_value(Pick(visible));
      op.mutable_inputs()->rbegin()->set_shape_only(op.inputs_size() > 1 && OneIn(4));
    }
    if (OneIn(6)) op.add_inputs();
    if (OneIn(3)) {
      op.add_attributes()->set_name("alpha");
      op.mutable_attributes(0)->set_float_value(Number<float, uint32_t>());
    }
    if (OneIn(8)) {
      op.add_attributes()->set_name("wrt");
      op.mutable_attributes()->rbegin()->add_value_names(Pick(visible));
    }
    if (depth < 3 && OneIn(5)) {
      op.set_control(OneIn(2) ? Op::BRANCH : Op::LOOP);
      for (int i = 1 + Below(2); i > 0; --i) Fill(*op.add_blocks(), visible, depth + 1);
    }
    if (op.blocks().empty() && OneIn(8)) {
      op.add_outputs()->set_value(Pick(visible));
      return;
    }
    for (int i = 1 + Below(2); i > 0; --i)
      op.add_outputs()->set_value(Declare(block, visible.emplace_back(NewName())).name());
    if (op.blocks().empty() && OneIn(5)) op.mutable_outputs(0)->set_alias_of(op.inputs(0).value());
  }

  std::mt19937_64 random_;
  int names_ = 0;
};

}  // namespace

Program RandomProgram(uint64_t seed) {
  Program program;
  Generator(seed).Fill(program, {}, 0);
  return program;
}

}  // namespace preflight
