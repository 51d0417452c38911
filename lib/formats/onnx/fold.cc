#include "lib/formats/onnx/fold.h"

#include <algorithm>
#include <numeric>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "lib/formats/onnx/arithmetic.h"
#include "lib/formats/onnx/op_table.h"
#include "lib/formats/onnx/types.h"

namespace preflight::onnx_format {
namespace {

using Ints = std::vector<int64_t>;

// A small operand. Its dimensions are known, and some of its elements may be.
struct Small {
  Ints dims;
  const Elements* elements = nullptr;

  int64_t rank() const { return std::ssize(dims); }

  // Unknown for a position outside the tensor, which only a faulty model asks for.
  Element At(const Ints& position) const {
    if (elements == nullptr || position.size() != dims.size()) return {};
    int64_t flat = 0;
    for (size_t i = 0; i < dims.size(); ++i) {
      if (position[i] < 0 || position[i] >= dims[i]) return {};
      flat = (flat * dims[i]) + position[i];
    }
    return flat < std::ssize(*elements) ? (*elements)[flat] : Element();
  }

  // As broadcasting, Expand and Tile read it.
  Element Repeated(const Ints& position) const {
    if (position.size() < dims.size()) return {};
    Ints own(position.end() - rank(), position.end());
    for (size_t i = 0; i < dims.size(); ++i) own[i] %= std::max<int64_t>(dims[i], 1);
    return At(own);
  }
};

// Gives the elements of one result, one position at a time.
class Folder {
 public:
  using Rule = Element (Folder::*)(const Ints& position, int64_t flat) const;

  Folder(const Op& op, Operands operands) : op_(op), operands_(operands) {
    for (const Fact* operand : operands) {
      Small& small = small_.emplace_back();
      if (operand == nullptr) continue;
      small.dims = KnownDims(operand->type).value_or(Ints());
      if (operand->elements) small.elements = &*operand->elements;
    }
    small_.resize(std::max<size_t>(small_.size(), 3));
  }

  static Rule RuleFor(const Op& op) {
    static const absl::NoDestructor<absl::flat_hash_map<std::string_view, Rule>> kRules({
        {"Constant", &Folder::Constant}, {"ConstantOfShape", &Folder::Fill},
        {"Shape", &Folder::Shape},       {"Size", &Folder::Size},
        {"Identity", &Folder::Same},     {"Reshape", &Folder::Same},
        {"Flatten", &Folder::Same},      {"Squeeze", &Folder::Same},
        {"Unsqueeze", &Folder::Same},    {"Cast", &Folder::Same},
        {"CastLike", &Folder::Same},     {"Expand", &Folder::Repeat},
        {"Tile", &Folder::Repeat},       {"Gather", &Folder::Gather},
        {"Slice", &Folder::Slice},       {"Concat", &Folder::Concat},
        {"Split", &Folder::Split},       {"Transpose", &Folder::Transpose},
        {"Range", &Folder::Range},       {"Clip", &Folder::Clip},
        {"ReduceProd", &Folder::Reduce}, {"ReduceSum", &Folder::Reduce},
        {"ReduceMin", &Folder::Reduce},  {"ReduceMax", &Folder::Reduce},
    });
    const auto found = kRules->find(op.type());
    return found == kRules->end() ? &Folder::Elementwise : found->second;
  }

  Elements Result(const Ints& dims, int64_t count, int32_t element_type) {
    count_ = count;
    const Rule rule = RuleFor(op_);
    Elements elements;
    Ints position(dims.size());
    for (int64_t flat = 0; flat < count; ++flat) {
      elements.push_back(CastElement((this->*rule)(position, flat), element_type));
      for (size_t i = dims.size(); i-- > 0;) {
        if (++position[i] < dims[i]) break;
        position[i] = 0;
      }
    }
    if (const std::optional<size_t> axis = Axis(IntAttribute(op_, "axis", 0), dims.size()))
      split_offset_ += dims[*axis];
    return elements;
  }

 private:
  static std::optional<size_t> Axis(int64_t axis, size_t rank) {
    const auto count = static_cast<int64_t>(rank);
    if (axis < -count || axis >= count) return std::nullopt;
    return axis < 0 ? axis + count : axis;
  }

  Element Flat(size_t operand, int64_t flat) const {
    const Elements* elements = small_[operand].elements;
    return elements != nullptr && flat < std::ssize(*elements) ? (*elements)[flat] : Element();
  }

  // Old opsets have as attributes what new ones have as operands. Nothing if it is given but not known.
  std::optional<Ints> Setting(std::string_view attribute, size_t operand) const {
    if (const Attribute* found = FindAttribute(op_, attribute)) return Ints(found->ints().begin(), found->ints().end());
    return OperandAt(operands_, operand) == nullptr ? Ints() : operands_[operand]->Ints();
  }

  Element Same(const Ints& /*position*/, int64_t flat) const { return Flat(0, flat); }
  Element Repeat(const Ints& position, int64_t /*flat*/) const { return small_[0].Repeated(position); }

  Element Constant(const Ints& /*position*/, int64_t flat) const {
    if (op_.attributes_size() != 1) return {};
    const Attribute& value = op_.attributes(0);
    if (value.has_int_value()) return value.int_value();
    if (value.has_float_value()) return static_cast<double>(value.float_value());
    const auto i = static_cast<int>(flat);
    const Data& data = value.tensor().data();
    const auto& ints = value.has_tensor() ? data.ints() : value.ints();
    const auto& floats = value.has_tensor() ? data.floats() : value.floats();
    if (i < ints.size()) return ints[i];
    if (i < floats.size()) return static_cast<double>(floats[i]);
    return i < data.doubles_size() ? Element(data.doubles(i)) : Element();
  }

  Element Fill(const Ints& /*position*/, int64_t /*flat*/) const {
    return op_.attributes().empty() ? 0.0 : Constant({}, 0);
  }

  Element Shape(const Ints& /*position*/, int64_t flat) const {
    const Elements dims = DimsOf(operands_[0]->type).value_or(Elements());
    const int64_t rank = std::ssize(dims);
    const int64_t start = std::clamp(IntAttribute(op_, "start", 0), -rank, rank);
    const int64_t axis = (start < 0 ? start + rank : start) + flat;
    return axis < rank ? dims[axis] : Element();
  }

  Element Size(const Ints& /*position*/, int64_t /*flat*/) const {
    Element size = int64_t{1};
    for (const Element& dim : DimsOf(operands_[0]->type).value_or(Elements(1))) size = Combine("Mul", size, dim);
    return size;
  }

  Element Gather(const Ints& in_result, int64_t /*flat*/) const {
    Ints position = in_result;
    const Small& data = small_[0];
    const std::optional<size_t> axis = Axis(IntAttribute(op_, "axis", 0), data.dims.size());
    if (!axis || *axis + small_[1].dims.size() > position.size()) return {};
    const auto first = position.begin() + static_cast<int64_t>(*axis);
    const Element index = small_[1].At(Ints(first, first + small_[1].rank()));
    const auto* row = std::get_if<int64_t>(&index);
    if (row == nullptr) return {};
    position.insert(position.erase(first, first + small_[1].rank()), *row < 0 ? *row + data.dims[*axis] : *row);
    return data.At(position);
  }

  Element Slice(const Ints& in_result, int64_t /*flat*/) const {
    Ints position = in_result;
    const Small& data = small_[0];
    const std::optional<Ints> starts = Setting("starts", 1);
    const std::optional<Ints> axes = Setting("axes", 3);
    const std::optional<Ints> steps = Setting("steps", 4);
    if (!starts || !axes || !steps || position.size() != data.dims.size()) return {};
    for (size_t i = 0; i < starts->size(); ++i) {
      const std::optional<size_t> axis = Axis(i < axes->size() ? (*axes)[i] : static_cast<int64_t>(i), position.size());
      if (!axis || data.elements == nullptr || data.dims[*axis] == 0) return {};
      const int64_t size = data.dims[*axis];
      const int64_t start = std::clamp((*starts)[i], -size, size - 1);
      const int64_t step = std::clamp(i < steps->size() ? (*steps)[i] : 1, -size, size);
      position[*axis] = (start < 0 ? start + size : start) + (position[*axis] * step);
    }
    return data.At(position);
  }

  Element Concat(const Ints& in_result, int64_t /*flat*/) const {
    Ints position = in_result;
    const std::optional<size_t> axis = Axis(IntAttribute(op_, "axis", 0), position.size());
    for (const Small& part : small_) {
      if (!axis || part.dims.size() != position.size()) break;
      if (position[*axis] < part.dims[*axis]) return part.At(position);
      position[*axis] -= part.dims[*axis];
    }
    return {};
  }

  Element Split(const Ints& in_result, int64_t /*flat*/) const {
    Ints position = in_result;
    const std::optional<size_t> axis = Axis(IntAttribute(op_, "axis", 0), position.size());
    if (!axis) return {};
    position[*axis] += split_offset_;
    return small_[0].At(position);
  }

  Element Transpose(const Ints& position, int64_t /*flat*/) const {
    const Attribute* permutation = FindAttribute(op_, "perm");
    Ints source(position.rbegin(), position.rend());
    for (int i = 0; permutation != nullptr && i < permutation->ints_size(); ++i) {
      const std::optional<size_t> axis = Axis(permutation->ints(i), position.size());
      if (!axis || i >= std::ssize(position)) return {};
      source[*axis] = position[i];
    }
    return small_[0].At(source);
  }

  Element Range(const Ints& /*position*/, int64_t flat) const {
    return Combine("Add", Flat(0, 0), Combine("Mul", Flat(2, 0), flat));
  }

  Element Clip(const Ints& /*position*/, int64_t flat) const {
    if (!op_.attributes().empty()) return {};
    Element element = Flat(0, flat);
    if (OperandAt(operands_, 1) != nullptr) element = Combine("Max", element, Flat(1, 0));
    return OperandAt(operands_, 2) == nullptr ? element : Combine("Min", element, Flat(2, 0));
  }

  // Only a reduction of everything to one element.
  Element Reduce(const Ints& /*position*/, int64_t /*flat*/) const {
    const Elements* elements = small_[0].elements;
    if (count_ != 1 || elements == nullptr || elements->empty()) return {};
    const std::string type = op_.type() == "ReduceProd" ? "Mul" : op_.type().substr(std::string_view("Reduce").size());
    return std::accumulate(elements->begin() + 1, elements->end(), elements->front(),
                           [&](const Element& a, const Element& b) { return Combine(type, a, b); });
  }

  Element Elementwise(const Ints& position, int64_t /*flat*/) const {
    Elements elements;
    for (size_t i = 0; i < operands_.size(); ++i) elements.push_back(small_[i].Repeated(position));
    return ApplyElementwise(op_, elements).value_or(Element());
  }

  const Op& op_;
  Operands operands_;
  std::vector<Small> small_;
  int64_t count_ = 0;         // Of the result at hand.
  int64_t split_offset_ = 0;  // Where along the axis the result at hand starts.
};

// Most ops compute on real data, and are passed over here.
bool HasSomethingToFold(const Op& op, Operands operands) {
  if (!CanonicalDomain(op.domain()).empty()) return false;
  if (op.type() == "Constant") return true;
  if (OperandAt(operands, 0) == nullptr) return false;
  if (op.type() == "Shape" || op.type() == "Size") return true;
  const auto has_elements = [](const Fact* operand) { return operand != nullptr && operand->elements.has_value(); };
  return op.type() == "Concat" ? std::ranges::any_of(operands, has_elements) : has_elements(operands[0]);
}

}  // namespace

void Fold(const Op& op, Operands operands, std::vector<Fact>& results) {
  if (!HasSomethingToFold(op, operands)) return;
  Folder folder(op, operands);
  for (Fact& result : results) {
    const std::optional<Ints> dims = KnownDims(result.type);
    const std::optional<int64_t> count = dims ? FollowedCount(*dims) : std::nullopt;
    if (!dims || !count) return;
    Elements elements = folder.Result(*dims, *count, result.element_type());
    const auto is_unknown = [](const Element& element) { return std::holds_alternative<std::monostate>(element); };
    if (elements.empty() || !std::ranges::all_of(elements, is_unknown)) result.elements = std::move(elements);
  }
}

}  // namespace preflight::onnx_format
