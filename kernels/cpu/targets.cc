#include "kernels/cpu/targets.h"

#include "kernels/cpu/simd.h"

namespace preflight::kernels::cpu {
namespace {

// Whether every `length` ids in a row are alike. The walk's last axis holds a whole number of such lines.
bool IsConstant(const Walk& walk, int64_t length, Workers& workers) {
  const Walk::Axis& last = walk.axes[walk.rank - 1];
  if (length == 1 || last.index_stride == 0) return true;
  // With the targets left out, a contiguous index is one axis.
  const bool contiguous = walk.rank == 1 && last.index_stride == 1;
  const auto check = [&](int64_t first, int64_t end) {
    if (contiguous) return LinesAreConstant(walk.index, first * length, end - first, length);
    for (int64_t line = first; line < end; ++line) {
      const int64_t start = walk.PlaceOf(line * length).in_index;
      for (int64_t i = 1; i < length; ++i) {
        if (walk.index[start + (i * last.index_stride)] != walk.index[start]) return false;
      }
    }
    return true;
  };
  // Most indices that are not constant show it at once, before any thread is woken.
  return check(0, 1) && workers.AllOf(walk.ids / length, length * 8, check);
}

}  // namespace

Walk FindWalk(const Call& call, Workers& workers) {
  int run_axes = ExpandedRunAxes(call);
  const int most = MostRunAxes(call);
  if (run_axes == most) return WalkOf(call, run_axes);
  const Tensor& index = call.lookup.index;
  for (; run_axes < most; ++run_axes) {
    // The index without the axes that are known to be constant, read as the ids of a row lookup.
    Call rest = {.lookup = {.op = Op::kRows, .input = {.shape = {1, 1}}, .index = index}};
    Tensor& part = rest.lookup.index;
    if (part.strides.empty()) {
      part.strides.assign(part.shape.size(), 1);
      for (size_t axis = part.shape.size() - 1; axis > 0; --axis)
        part.strides[axis - 1] = part.strides[axis] * part.shape[axis];
    }
    part.shape.resize(part.shape.size() - run_axes);
    part.strides.resize(part.shape.size());
    if (!IsConstant(WalkOf(rest, 0), part.shape.back(), workers)) break;
  }
  return WalkOf(call, run_axes);
}

bool Resolve(const Walk& walk, int64_t first, int64_t end, int64_t* targets) {
  const Walk::Axis last = walk.axes[walk.rank - 1];
  for (int64_t along = first % last.size; first < end; along = 0) {
    const Walk::Place place = walk.PlaceOf(first);
    const int64_t count = std::min(last.size - along, end - first);
    if (last.index_stride == 1) {
      if (!ResolveLine(walk, place.in_index, count, place.base, last.target_stride, targets)) return false;
    } else if (const int64_t only = walk.index[place.in_index]; last.index_stride == 0) {
      if (!walk.Allows(only)) return false;
      FillSteps(place.base + (only * walk.pick_stride), last.target_stride, count, targets);
    } else {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t id = walk.index[place.in_index + (i * last.index_stride)];
        if (!walk.Allows(id)) return false;
        targets[i] = place.base + (i * last.target_stride) + (id * walk.pick_stride);
      }
    }
    first += count;
    targets += count;
  }
  return true;
}

}  // namespace preflight::kernels::cpu
