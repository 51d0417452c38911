#include "lib/formats/onnx/tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "lib/base/checked.h"
#include "lib/base/checksum.h"
#include "lib/base/status.h"
#include "lib/formats/onnx/skeleton.h"
#include "lib/formats/onnx/types.h"
#include "lib/program/value.h"

namespace preflight::onnx_format {
namespace {

using onnx::TensorProto;

// Shapes, axes and split sizes are in the wide integers. What shapes need of other types is a few scales or flags.
int64_t MostElementsInFull(DType dtype) {
  switch (dtype) {
    case INT64:
    case INT32:
      return 256;
    case FLOAT32:
    case FLOAT64:
    case BOOL:
    case INT8:
    case UINT8:
    case INT16:
    case UINT16:
    case UINT32:
      return 12;
    default:
      return 0;
  }
}

// Turns ONNX's lists of integers, which are wider than their elements, into the bytes that raw_data would hold.
class Narrower {
 public:
  explicit Narrower(DType dtype) : width_(std::clamp(BitsPerElement(dtype) / 8, 1, 8)) {}

  void Add(uint64_t element) { bytes_.append(reinterpret_cast<const char*>(&element), width_); }

  void AddVarints(std::string_view encoded) {
    for (const char byte : encoded) {
      if (shift_ < 64) partial_ |= static_cast<uint64_t>(byte & 0x7F) << shift_;
      shift_ = std::min(shift_ + 7, 64);
      if ((byte & 0x80) != 0) continue;
      Add(std::exchange(partial_, 0));
      shift_ = 0;
    }
  }

  std::string Take() { return std::exchange(bytes_, {}); }

 private:
  const int width_;
  std::string bytes_;
  uint64_t partial_ = 0;
  int shift_ = 0;
};

template <typename Number>
std::string_view BytesOf(const google::protobuf::RepeatedField<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

template <typename Element, typename Number>
void Decode(std::string_view bytes, google::protobuf::RepeatedField<Number>& numbers) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(Element)) {
    Element element{};
    std::memcpy(&element, bytes.data() + at, sizeof(Element));
    numbers.Add(element);
  }
}

// Nothing if there is a NaN, whose bits text and JSON would not keep.
std::optional<Data> InFull(DType dtype, std::string_view bytes) {
  Data data;
  if (dtype == FLOAT32) Decode<float>(bytes, *data.mutable_floats());
  if (dtype == FLOAT64) Decode<double>(bytes, *data.mutable_doubles());
  if (dtype == INT64) Decode<int64_t>(bytes, *data.mutable_ints());
  if (dtype == INT32) Decode<int32_t>(bytes, *data.mutable_ints());
  if (dtype == UINT32) Decode<uint32_t>(bytes, *data.mutable_ints());
  if (dtype == INT16) Decode<int16_t>(bytes, *data.mutable_ints());
  if (dtype == UINT16) Decode<uint16_t>(bytes, *data.mutable_ints());
  if (dtype == INT8) Decode<int8_t>(bytes, *data.mutable_ints());
  if (dtype == UINT8 || dtype == BOOL) Decode<uint8_t>(bytes, *data.mutable_ints());
  const auto is_nan = [](double number) { return std::isnan(number); };
  if (std::ranges::any_of(data.floats(), is_nan) || std::ranges::any_of(data.doubles(), is_nan)) return std::nullopt;
  return data;
}

}  // namespace

absl::Status TensorReader::StreamInline(const TensorProto& tensor, Consumer consume) const {
  Narrower narrower(ToDType(tensor.data_type()));
  if (const std::optional<Payload> payload = StubbedPayload(tensor)) {
    const bool varints = payload->field == TensorProto::kInt32DataFieldNumber ||
                         payload->field == TensorProto::kInt64DataFieldNumber ||
                         payload->field == TensorProto::kUint64DataFieldNumber;
    if (!varints) return model_.Stream(payload->range, consume);
    return model_.Stream(payload->range, [&](std::string_view encoded) {
      narrower.AddVarints(encoded);
      return consume(narrower.Take());
    });
  }
  if (tensor.has_raw_data()) return consume(tensor.raw_data());
  for (const int32_t element : tensor.int32_data()) narrower.Add(element);
  for (const int64_t element : tensor.int64_data()) narrower.Add(element);
  for (const uint64_t element : tensor.uint64_data()) narrower.Add(element);
  for (const std::string& text : tensor.string_data()) RETURN_IF_ERROR(consume(absl::StrCat(text.size(), ":", text)));
  RETURN_IF_ERROR(consume(BytesOf(tensor.float_data())));
  RETURN_IF_ERROR(consume(BytesOf(tensor.double_data())));
  return consume(narrower.Take());
}

absl::StatusOr<Attribute::Tensor> TensorReader::Read(const TensorProto& tensor) const {
  if (std::ranges::any_of(tensor.dims(), [](int64_t dim) { return dim < 0; }))
    return Error("a size cannot be negative");
  Attribute::Tensor description;
  const DType dtype = ToDType(tensor.data_type());
  description.set_dtype(dtype);
  description.set_shape(ShapeOfDims(tensor.dims()));
  std::optional<int64_t> elements = 1;
  for (const int64_t dim : tensor.dims()) {
    if (dim < 0) return Error("its shape ", description.shape(), " has a negative size");
    elements = CheckedMultiply(elements, dim);
  }
  const bool is_small = elements && *elements <= MostElementsInFull(dtype);
  const size_t small_bytes = is_small ? *elements * BitsPerElement(dtype) / 8 : 0;

  Hasher hasher;
  std::string head;  // One byte more than a small tensor should have, so that a wrong length shows.
  const auto consume = [&](std::string_view bytes) {
    hasher.Add(bytes);
    head += bytes.substr(0, small_bytes + 1 - head.size());
    return absl::OkStatus();
  };
  if (IsExternal(tensor)) {
    ASSIGN_OR_RETURN(const DataFiles::Place place, data_files_.Find(tensor));
    if (place.file == nullptr) {
      description.mutable_data()->set_missing(true);
      return description;
    }
    RETURN_IF_ERROR(place.file->Stream(place.range, consume));
  } else {
    RETURN_IF_ERROR(StreamInline(tensor, consume));
  }
  std::optional<Data> data = is_small && head.size() == small_bytes ? InFull(dtype, head) : std::nullopt;
  if (!data) data.emplace().set_checksum(hasher.Checksum());
  *description.mutable_data() = *std::move(data);
  return description;
}

// Runtimes make a sparse constant dense, so it is described as the dense tensor that ops read.
absl::StatusOr<Attribute::Tensor> TensorReader::Read(const onnx::SparseTensorProto& tensor) const {
  ASSIGN_OR_RETURN(Attribute::Tensor description, Read(tensor.values()));
  ASSIGN_OR_RETURN(const Attribute::Tensor indices, Read(tensor.indices()));
  Data data;
  data.set_missing(description.data().missing() || indices.data().missing());
  if (!data.missing()) data.set_checksum(ChecksumOf(description.SerializeAsString() + indices.SerializeAsString()));
  *description.mutable_data() = data;
  description.set_shape(ShapeOfDims(tensor.dims()));
  return description;
}

bool IsInFull(const Data& data) { return data.checksum().empty() && !data.missing(); }

TensorProto ExportTensor(DType dtype, const std::string& shape, const Data& data) {
  Value value;
  value.set_dtype(dtype);
  value.set_shape(shape);
  const std::vector<int64_t> dims = KnownDims(ExportType(value)).value_or(std::vector<int64_t>());
  TensorProto tensor;
  tensor.set_data_type(dtype);
  tensor.mutable_dims()->Assign(dims.begin(), dims.end());
  // Never raw_data: a long one would be taken for a stub.
  *tensor.mutable_float_data() = data.floats();
  *tensor.mutable_double_data() = data.doubles();
  for (const int64_t element : data.ints()) {
    if (dtype == INT64) {
      tensor.add_int64_data(element);
    } else if (dtype == UINT32 || dtype == UINT64) {
      tensor.add_uint64_data(element);
    } else {
      tensor.add_int32_data(static_cast<int32_t>(element));
    }
  }
  return tensor;
}

}  // namespace preflight::onnx_format
