#include "kernels/rules.h"
#include "lib/base/checksum.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/bench/npy.h"
#include "lib/bench/workload.h"

namespace preflight {
namespace {

// Makes the index a view with the stride 0 on those axes. One of size 1 grows to the input's size.
absl::Status Expand(const GatherCase& settings, const kernels::Dims& input_shape, HostTensor& index) {
  ASSIGN_OR_RETURN(const std::vector<bool> expanded, ExpandedAxes(settings, index.view.shape.size()));
  HostTensor view = index;
  view.view.strides = index.strides();
  for (size_t axis = 0; axis < expanded.size(); ++axis) view.view.strides[axis] *= expanded[axis] ? 0 : 1;
  for (int64_t i = 0, count = index.elements(); i < count; ++i) {
    if (index.BytesAt(index.OffsetOf(i)) != view.BytesAt(view.OffsetOf(i)))
      return Error("the index is not constant along these axes: its element ", i, " differs");
  }
  const int64_t picked = settings.dim() < 0 ? settings.dim() + std::ssize(input_shape) : settings.dim();
  for (int64_t axis = 0; axis < std::min(std::ssize(expanded), std::ssize(input_shape)); ++axis) {
    const bool grows = expanded[axis] && axis != picked && KernelOp(settings.op()) == kernels::Op::kGather;
    if (grows && view.view.shape[axis] == 1) view.view.shape[axis] = input_shape[axis];
  }
  index = view;
  return absl::OkStatus();
}

absl::Status Convert(kernels::DType dtype, HostTensor& tensor) {
  // PyTorch's users save bfloat16 through a view of 16-bit integers.
  const bool bits = tensor.view.dtype == kernels::DType::kUInt16 || tensor.view.dtype == kernels::DType::kInt16;
  if (bits && dtype == kernels::DType::kBFloat16) tensor.view.dtype = dtype;
  if (tensor.view.dtype != dtype && !(kernels::IsFloating(dtype) && kernels::IsFloating(tensor.view.dtype)))
    return Error("--dtype converts between floating types, and a file has ", kernels::NameOf(tensor.view.dtype));
  ASSIGN_OR_RETURN(tensor, tensor.As(dtype));
  return absl::OkStatus();
}

absl::StatusOr<HostTensor> InRowMajorOrder(const HostTensor& tensor) {
  ASSIGN_OR_RETURN(HostTensor copy, HostTensor::Make(tensor.view.dtype, tensor.view.shape));
  for (int64_t i = 0, count = copy.elements(); i < count; ++i)
    std::ranges::copy(tensor.BytesAt(tensor.OffsetOf(i)), copy.memory.get() + (i * kernels::SizeOf(copy.view.dtype)));
  return copy;
}

}  // namespace

absl::StatusOr<Workload> ReadWorkload(const TensorFiles& files, const GatherCase& settings) {
  Workload workload = {.name = ForceUtf8(files.input), .op = KernelOp(settings.op()), .dim = settings.dim()};
  workload.include_last_offset = files.include_last_offset;
  Hasher hasher;
  hasher.Add(settings.SerializeAsString());
  const auto read = [&](const std::string& path, bool has_values) -> absl::StatusOr<HostTensor> {
    ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
    ASSIGN_OR_RETURN(HostTensor tensor, At(file.name(), ReadNpy(file)));
    // The values make no difference to the time.
    hasher.Add(
        absl::StrCat(kernels::NameOf(tensor.view.dtype), DimsText(tensor.view.shape), DimsText(tensor.strides())));
    if (!has_values) hasher.Add({tensor.memory.get(), static_cast<size_t>(tensor.bytes)});
    if (!has_values || settings.dtype() == DTYPE_UNSPECIFIED) return tensor;
    ASSIGN_OR_RETURN(const kernels::DType dtype, KernelDType(settings.dtype()));
    RETURN_IF_ERROR(At(file.name(), Convert(dtype, tensor)));
    return tensor;
  };
  ASSIGN_OR_RETURN(workload.input, read(files.input, true));
  ASSIGN_OR_RETURN(workload.index, read(files.index, false));
  if (!settings.expanded_axes().empty())
    RETURN_IF_ERROR(At("--expanded_axes", Expand(settings, workload.input.view.shape, workload.index)));
  if (files.offsets) {
    ASSIGN_OR_RETURN(workload.offsets, read(*files.offsets, false));
  }
  if (files.weights) {
    ASSIGN_OR_RETURN(const HostTensor weights, read(*files.weights, true));
    ASSIGN_OR_RETURN(workload.weights, InRowMajorOrder(weights));
  }
  workload.digest = "tensors:" + hasher.Hex();
  if (files.grad_output) {
    ASSIGN_OR_RETURN(workload.grad_output, read(*files.grad_output, true));
  }
  return workload;
}

}  // namespace preflight
