#include "lib/bench/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "lib/base/status.h"

namespace preflight {
namespace {

using kernels::DType;
using kernels::Op;
using kernels::Pass;

// One id: `scale` times a row of the input goes into a row of the output. For a gather, a row is one element.
struct Link {
  int64_t input_row;
  int64_t output_row;
  double scale = 1;
};
using Links = absl::Span<const Link>;

std::vector<Link> LinksOf(const Workload& workload) {
  const kernels::Dims& input_shape = workload.input.view.shape;
  const HostTensor& index = workload.index;
  const int64_t picked = workload.dim < 0 ? workload.dim + std::ssize(input_shape) : workload.dim;
  std::vector<Link> links(index.elements());
  for (int64_t position = 0; position < std::ssize(links); ++position) {
    const int64_t id = index.IntegerAt(index.OffsetOf(position));
    Link& link = links[position] = {workload.op == Op::kGather ? 0 : id, position};
    for (int64_t axis = std::ssize(input_shape) - 1, rest = position, stride = 1;
         workload.op == Op::kGather && axis >= 0; --axis) {
      const int64_t size = index.view.shape.empty() ? 1 : index.view.shape[axis];
      link.input_row += stride * (axis == picked ? id : rest % size);
      rest /= size;
      stride *= input_shape[axis];
    }
    if (workload.weights) link.scale = workload.weights->NumberAt(position);
  }
  if (workload.op != Op::kBagSum && workload.op != Op::kBagMean) return links;
  const int64_t bags = workload.offsets ? workload.offsets->elements() : index.view.shape[0];
  const auto start = [&](int64_t bag) {
    return bag == bags        ? std::ssize(links)
           : workload.offsets ? workload.offsets->IntegerAt(bag)
                              : bag * index.view.shape[1];
  };
  for (int64_t bag = 0; bag < bags; ++bag) {
    for (int64_t first = start(bag), end = start(bag + 1), i = first; i < end; ++i) {
      links[i].output_row = bag;
      if (workload.op == Op::kBagMean) links[i].scale = 1 / static_cast<double>(end - first);
    }
  }
  return links;
}

// A sum as exact as a double has it, and how far a kernel's may be from that.
struct Expected {
  bool Allows(double got, DType dtype, int64_t terms) const {
    const double adding = dtype == DType::kFloat64 ? 0x1p-52 : 0x1p-23;
    const double storing = dtype == DType::kFloat16 ? 0x1p-10 : dtype == DType::kBFloat16 ? 0x1p-7 : adding;
    const double largest = dtype == DType::kFloat16 ? 65504 : dtype == DType::kFloat64 ? 1.7e308 : 3.3e38;
    const double tiny = dtype == DType::kFloat16 ? 0x1p-24 : dtype == DType::kFloat64 ? 0x1p-1022 : 0x1p-126;
    if (!std::isfinite(got)) return !(magnitude < largest);
    return std::abs(got - sum) <=
           (storing * std::abs(sum)) + (static_cast<double>(terms + 2) * adding * magnitude) + tiny;
  }

  double sum = 0;
  double magnitude = 0;
};

class Judge {
 public:
  Judge(const Workload& workload, Pass pass, const PassResult& result)
      : workload_(workload),
        pass_(pass),
        result_(result),
        source_(pass == Pass::kForward ? workload.input : *workload.grad_output),
        width_(workload.op == Op::kGather ? 1 : workload.input.view.shape[1]) {}

  absl::Status Check() {
    std::vector<Link> links = LinksOf(workload_);
    if (pass_ == Pass::kDenseBackward || pass_ == Pass::kCoalescedBackward)
      std::ranges::stable_sort(links, {}, &Link::input_row);
    const auto key = pass_ == Pass::kForward ? &Link::output_row : &Link::input_row;
    int64_t next_row = 0;
    for (size_t first = 0, end = 1; first < links.size(); first = end++) {
      while (pass_ != Pass::kSparseBackward && end < links.size() && links[end].*key == links[first].*key) ++end;
      const int64_t row = result_.indices ? next_row : links[first].*key;
      if (result_.indices) RETURN_IF_ERROR(CheckCoordinates(row, links[first].input_row));
      RETURN_IF_ERROR(CheckZeros(next_row * width_, row * width_));
      RETURN_IF_ERROR(CheckRow(row, Links(links).subspan(first, end - first)));
      next_row = row + 1;
    }
    if (result_.indices && result_.indices->view.shape[1] != next_row)
      return Error("it has ", result_.indices->view.shape[1], " entries, not ", next_row);
    return CheckZeros(next_row * width_, result_.values.elements());
  }

 private:
  absl::Status CheckCoordinates(int64_t entry, int64_t cell) const {
    const HostTensor& indices = *result_.indices;
    const int64_t entries = indices.view.shape[1];
    if (entry >= entries) return Error("it has too few entries: ", entries);
    for (int64_t axis = indices.view.shape[0] - 1; axis >= 0; cell /= workload_.input.view.shape[axis--]) {
      const int64_t wanted = cell % workload_.input.view.shape[axis];
      const int64_t got = indices.IntegerAt((axis * entries) + entry);
      if (got != wanted) return Error("indices[", axis, ", ", entry, "] is ", got, ", not ", wanted);
    }
    return absl::OkStatus();
  }

  absl::Status CheckZeros(int64_t first, int64_t end) const {
    const int64_t unit = kernels::SizeOf(source_.view.dtype);
    const char* bytes = result_.values.memory.get();
    const int64_t length = (end - first) * unit;
    const char* start = bytes + (first * unit);
    if (length == 0 || (*start == 0 && std::memcmp(start, start + 1, length - 1) == 0)) return absl::OkStatus();
    const int64_t element = (std::find_if(start, start + length, [](char byte) { return byte != 0; }) - bytes) / unit;
    return Error("element ", element, " is ", result_.values.NumberAt(element), ", not 0");
  }

  absl::Status CheckRow(int64_t row, Links links) {
    const auto source_of = [&](const Link& link, int64_t column) {
      return source_.OffsetOf(((pass_ == Pass::kForward ? link.input_row : link.output_row) * width_) + column);
    };
    const auto wrong = [&](int64_t column, double wanted) {
      const int64_t element = (row * width_) + column;
      return Error("element ", element, " is ", result_.values.NumberAt(element), ", not ", wanted);
    };
    const bool pools = workload_.op == Op::kBagSum || workload_.op == Op::kBagMean;
    if (!pools && (pass_ == Pass::kForward || pass_ == Pass::kSparseBackward)) {
      for (int64_t column = 0; column < width_; ++column) {
        const int64_t from = source_of(links[0], column);
        if (source_.BytesAt(from) != result_.values.BytesAt((row * width_) + column))
          return wrong(column, source_.NumberAt(from));
      }
      return absl::OkStatus();
    }
    sums_.assign(width_, {});
    for (const Link& link : links) {
      for (int64_t column = 0; column < width_; ++column) {
        const double term = link.scale * source_.NumberAt(source_of(link, column));
        sums_[column] = {sums_[column].sum + term, sums_[column].magnitude + std::abs(term)};
      }
    }
    for (int64_t column = 0; column < width_; ++column) {
      const double got = result_.values.NumberAt((row * width_) + column);
      if (!sums_[column].Allows(got, source_.view.dtype, std::ssize(links))) return wrong(column, sums_[column].sum);
    }
    return absl::OkStatus();
  }

  const Workload& workload_;
  const Pass pass_;
  const PassResult& result_;
  const HostTensor& source_;
  const int64_t width_;
  std::vector<Expected> sums_;
};

}  // namespace

absl::Status CheckResult(const Workload& workload, Pass pass, const PassResult& result) {
  return Judge(workload, pass, result).Check();
}

}  // namespace preflight
