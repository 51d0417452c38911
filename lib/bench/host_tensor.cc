#include "lib/bench/host_tensor.h"

#include <unistd.h>

#include <new>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "hwy/base.h"
#include "kernels/rules.h"
#include "lib/base/status.h"
#include "lib/base/units.h"
#include "lib/base/wording.h"
#include "re2/re2.h"

namespace preflight {
namespace {

using kernels::DType;

// Calls `visit` with the address of one element.
template <typename Visit>
auto AtElement(const HostTensor& tensor, int64_t offset, const Visit& visit) {
  const auto as = [&]<typename T>(T /*type*/) { return visit(reinterpret_cast<T*>(tensor.memory.get()) + offset); };
  switch (tensor.view.dtype) {
    case DType::kBool:
    case DType::kUInt8:
      return as(uint8_t{});
    case DType::kInt8:
      return as(int8_t{});
    case DType::kUInt16:
      return as(uint16_t{});
    case DType::kInt16:
      return as(int16_t{});
    case DType::kUInt32:
      return as(uint32_t{});
    case DType::kInt32:
      return as(int32_t{});
    case DType::kUInt64:
    case DType::kInt64:
      return as(int64_t{});
    case DType::kFloat16:
      return as(hwy::float16_t{});
    case DType::kBFloat16:
      return as(hwy::bfloat16_t{});
    case DType::kFloat32:
      return as(0.0F);
    default:
      return as(0.0);
  }
}

}  // namespace

Memory AllocateOnHost(int64_t bytes) {
  static constexpr std::align_val_t kCacheLine{64};
  return {static_cast<char*>(operator new(bytes, kCacheLine)),
          [](char* memory) { operator delete(memory, kCacheLine); }};
}

absl::StatusOr<HostTensor> HostTensor::Make(DType dtype, kernels::Dims shape) {
  static const int64_t kMachineBytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const int64_t bytes = kernels::Bytes(shape, dtype);
  if (bytes < 0) return Error("the size of a tensor of ", DimsText(shape), " overflows 64 bits");
  if (bytes > kMachineBytes) {
    return Error("a tensor of ", DimsText(shape), " takes ", FormatBytes(bytes), ", and this machine has ",
                 FormatBytes(kMachineBytes));
  }
  Memory memory = AllocateOnHost(bytes);
  return HostTensor{{memory.get(), dtype, std::move(shape)}, std::move(memory), bytes};
}

int64_t HostTensor::elements() const { return kernels::Elements(view.shape); }

kernels::Dims HostTensor::strides() const {
  if (!view.strides.empty()) return view.strides;
  kernels::Dims strides(view.shape.size(), 1);
  for (size_t axis = strides.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * view.shape[axis];
  return strides;
}

int64_t HostTensor::OffsetOf(int64_t position) const {
  if (view.strides.empty()) return position;
  int64_t offset = 0;
  for (size_t axis = view.shape.size(); axis-- > 0; position /= view.shape[axis])
    offset += position % view.shape[axis] * view.strides[axis];
  return offset;
}

std::string_view HostTensor::BytesAt(int64_t offset) const {
  const size_t size = kernels::SizeOf(view.dtype);
  return {memory.get() + (offset * size), size};
}

double HostTensor::NumberAt(int64_t offset) const {
  return AtElement(*this, offset, [](const auto* element) { return hwy::ConvertScalarTo<double>(*element); });
}

int64_t HostTensor::IntegerAt(int64_t offset) const {
  return AtElement(*this, offset, [](const auto* element) { return hwy::ConvertScalarTo<int64_t>(*element); });
}

void HostTensor::SetNumber(int64_t offset, double number) const {
  AtElement(*this, offset, [=]<typename T>(T* element) { *element = hwy::ConvertScalarTo<T>(number); });
}

void HostTensor::SetInteger(int64_t offset, int64_t integer) const {
  AtElement(*this, offset, [=]<typename T>(T* element) { *element = hwy::ConvertScalarTo<T>(integer); });
}

absl::StatusOr<HostTensor> HostTensor::As(DType dtype) const {
  if (dtype == view.dtype) return *this;
  ASSIGN_OR_RETURN(HostTensor converted, Make(dtype, {stored()}));
  converted.view = {converted.view.data, dtype, view.shape, view.strides};
  for (int64_t i = 0, count = stored(); i < count; ++i) converted.SetNumber(i, NumberAt(i));
  return converted;
}

absl::StatusOr<DType> ParseDType(std::string_view name) {
  std::string plain = absl::AsciiStrToLower(absl::StripPrefix(name, "torch."));
  static constexpr LazyRE2 kShort = {R"(^(b?)fp?(\d+)$)"};
  RE2::Replace(&plain, *kShort, R"(\1float\2)");
  std::vector<std::string_view> names;
  for (int type = 0; type <= static_cast<int>(DType::kFloat64); ++type) {
    if (names.emplace_back(kernels::NameOf(static_cast<DType>(type))) == plain) return static_cast<DType>(type);
  }
  return Error(Quoted(name), " is not one of ", absl::StrJoin(names, ", "));
}

absl::StatusOr<kernels::Dims> ParseDims(std::string_view text) {
  static constexpr LazyRE2 kDims = {R"(\s*([\[(]\s*[\])]|[\[(]?\s*\d+(\s*[xX,]\s*\d+)*\s*,?\s*[\])]?)\s*)"};
  bool valid = RE2::FullMatch(text, *kDims);
  kernels::Dims dims;
  for (const std::string_view dim : absl::StrSplit(text, absl::ByAnyChar("xX,[]() "), absl::SkipEmpty()))
    valid = valid && absl::SimpleAtoi(dim, &dims.emplace_back());
  if (!valid) return Error(Quoted(text), " is not a shape such as 1024x64");
  return dims;
}

std::string DimsText(const kernels::Dims& dims) { return dims.empty() ? "[]" : absl::StrJoin(dims, "x"); }

}  // namespace preflight
