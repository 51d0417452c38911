#include "lib/memory/summary.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "lib/base/units.h"
#include "lib/base/wording.h"

namespace preflight {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string Figures(const MemoryPlan& plan) {
  Rows rows;
  const auto add = [&](bool present, std::string label, int64_t bytes, std::string remark) {
    if (present)
      rows.push_back({std::move(label), FormatBytes(bytes), absl::StrCat(bytes, " bytes"), std::move(remark)});
  };
  const int64_t gap = plan.arena_bytes() - plan.lower_bound_bytes();
  const double percent =
      100 * static_cast<double>(gap) / static_cast<double>(std::max<int64_t>(plan.lower_bound_bytes(), 1));
  add(plan.has_peak_live_bytes(), "peak", plan.peak_live_bytes(), absl::StrCat("at step ", plan.peak_step()));
  add(plan.has_persistent_bytes(), "  persistent", plan.persistent_bytes(), "weights and other state");
  add(plan.has_persistent_bytes(), "  transient", plan.peak_live_bytes() - plan.persistent_bytes(),
      "inputs, activations and outputs");
  add(plan.has_lower_bound_bytes(), "lower bound", plan.lower_bound_bytes(), "no arena is smaller");
  add(plan.has_arena_bytes(), "arena", plan.arena_bytes(),
      gap == 0 ? "at the bound" : absl::StrFormat("%s (%.2f%%) over the bound", FormatBytes(gap), percent));
  add(plan.has_reserve_bytes(), "reserve", plan.reserve_bytes(), "");
  add(plan.has_budget_bytes(), "budget", plan.budget_bytes(), "");
  return Columns(rows, "lrrl");
}

std::string LargestAtPeak(const MemoryPlan& plan) {
  constexpr size_t kMostListed = 8;
  std::vector<const Buffer*> alive;
  for (const Buffer& buffer : plan.buffers()) {
    if (buffer.at_peak()) alive.push_back(&buffer);
  }
  if (alive.empty()) return "";
  std::ranges::stable_sort(alive, std::greater(), &Buffer::size);
  Rows rows = {{"size", "offset", "steps", "buffer"}};
  for (const Buffer* buffer : absl::MakeSpan(alive).subspan(0, kMostListed)) {
    rows.push_back({FormatBytes(buffer->size()), buffer->has_offset() ? absl::StrCat(buffer->offset()) : "",
                    buffer->persistent() ? "always" : absl::StrCat("[", buffer->lower(), ", ", buffer->upper(), ")"),
                    buffer->id()});
  }
  return absl::StrCat("\nAt the peak", plan.peak_op().empty() ? "" : ", in " + Printable(plan.peak_op()), ": ",
                      Count(std::ssize(alive), "buffer"), alive.size() > kMostListed ? ", the largest being\n" : "\n",
                      Columns(rows, "rrrl"));
}

}  // namespace

std::string SummarizeMemoryPlan(const MemoryPlan& plan) {
  std::string text = absl::StrCat("Memory plan for ", Count(plan.buffers_size(), "buffer"));
  for (const MemoryPlan::Dimension& dim : plan.dims())
    absl::StrAppend(&text, ", ", Printable(dim.name()), "=", dim.size());
  absl::StrAppend(&text, ": ",
                  plan.status() == PLAN_STATUS_UNSPECIFIED ? "not planned yet" : PlanStatus_Name(plan.status()));
  const int64_t unknown = plan.buffers_size() - std::ranges::count_if(plan.buffers(), &Buffer::has_size);
  if (unknown > 0) absl::StrAppend(&text, ", with ", unknown, " of unknown size");
  return absl::StrCat(text, "\n", Figures(plan), LargestAtPeak(plan));
}

}  // namespace preflight
