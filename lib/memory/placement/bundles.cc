#include "lib/memory/placement/bundles.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

namespace preflight {

Bundles::Bundles(const Model& model, double left_out, std::mt19937_64& random) : model_(model) {
  std::vector<int> loose;
  for (int i = 0; i < std::ssize(model.shapes); ++i) {
    const bool stays_out = static_cast<double>(random()) * 0x1p-64 < left_out;
    (model.shapes[i].solid && !model.shapes[i].pin && !stays_out ? loose : kept_).push_back(i);
  }
  // Deeper nests are rare, and each round takes a sort.
  constexpr int kMostRounds = 32;
  size_t before = 0;
  for (int round = 0; round < kMostRounds && loose.size() != before; ++round) {
    before = loose.size();
    Stack(loose);
    Chain(loose);
  }
  for (const int bundle : loose) {
    Shape& shape = model_.shapes[bundle];
    shape.pieces = {{shape.first, shape.end, 0, shape.size}};
    kept_.push_back(bundle);
  }
  model_ = model_.Subset(kept_);
}

void Bundles::Stack(std::vector<int>& loose) {
  std::vector<Shape>& shapes = model_.shapes;
  const auto key = [&](int i) { return std::tie(shapes[i].first, shapes[i].end, shapes[i].alignment); };
  std::ranges::stable_sort(loose, {}, key);
  std::vector<int> left;
  for (const int member : loose) {
    if (left.empty() || key(left.back()) != key(member)) {
      left.push_back(member);
      continue;
    }
    Shape& bundle = shapes[left.back()];
    joints_.push_back({member, left.back(), *AlignUp(bundle.size, bundle.alignment)});
    bundle.size = joints_.back().rise + shapes[member].size;
  }
  loose = std::move(left);
}

// Only where there is no choice of which shape follows which. `loose` is sorted by first section.
void Bundles::Chain(std::vector<int>& loose) {
  std::vector<Shape>& shapes = model_.shapes;
  struct Seam {
    int ending = 0;
    int starting = 0;
    int bundle = 0;  // That ends here.
  };
  std::map<std::tuple<int, int64_t, int64_t>, Seam> seams;
  const auto seam = [&](int section, const Shape& shape) -> Seam& {
    return seams[{section, shape.size, shape.alignment}];
  };
  for (const int i : loose) {
    ++seam(shapes[i].first, shapes[i]).starting;
    ++seam(shapes[i].end, shapes[i]).ending;
  }
  std::vector<int> left;
  for (const int member : loose) {
    const Shape& shape = shapes[member];
    const Seam start = seam(shape.first, shape);
    const bool follows = start.ending == 1 && start.starting == 1;
    seam(shape.end, shape).bundle = follows ? start.bundle : member;
    if (!follows) {
      left.push_back(member);
      continue;
    }
    joints_.push_back({member, start.bundle, 0});
    shapes[start.bundle].end = shape.end;
    shapes[start.bundle].steps = CheckedAdd(shapes[start.bundle].steps, shape.steps).value_or(shape.steps);
  }
  loose = std::move(left);
}

std::vector<int64_t> Bundles::Unpack(absl::Span<const int64_t> bundle_offsets) const {
  std::vector<int64_t> offsets(kept_.size() + joints_.size());
  for (size_t i = 0; i < kept_.size(); ++i) offsets[kept_[i]] = bundle_offsets[i];
  for (const Joint& joint : joints_ | std::views::reverse) offsets[joint.member] = offsets[joint.bundle] + joint.rise;
  return offsets;
}

}  // namespace preflight
