#include "lib/sharding/calibration.h"

#include <algorithm>
#include <cmath>

namespace preflight::sharding {
namespace {

using Point = LookupCalibration::Point;

// The nearest measured values on both sides of one that is wanted.
struct Bracket {
  void Offer(int64_t measured) {
    const auto value = static_cast<double>(measured);
    if (value <= wanted) low = std::max(low, value);
    if (value >= wanted) high = std::min(high, value);
  }
  double Low() const { return low > 0 ? low : high; }
  double High() const { return std::isinf(high) ? low : high; }

  // `scale` is what the times are linear in.
  template <typename Scale>
  LookupTimes Between(LookupTimes at_low, LookupTimes at_high, Scale scale) const {
    const double part = Low() == High() ? 0 : (scale(wanted) - scale(low)) / (scale(high) - scale(low));
    return {std::lerp(at_low.forward_ms, at_high.forward_ms, part),
            std::lerp(at_low.backward_ms, at_high.backward_ms, part)};
  }

  double wanted = 0;
  double low = 0;
  double high = INFINITY;
};

// A bag's output is shared by its ids, so the time of one is linear in the inverse of their number.
LookupTimes AtWidth(const LookupCalibration& calibration, double row_bytes, double pooling_factor) {
  const auto has_width = [&](const Point& point) { return static_cast<double>(point.row_bytes()) == row_bytes; };
  Bracket pooling = {pooling_factor};
  for (const Point& point : calibration.points()) {
    if (has_width(point)) pooling.Offer(point.pooling_factor());
  }
  const auto at = [&](double measured) {
    const Point& point = *std::ranges::find_if(calibration.points(), [&](const Point& one) {
      return has_width(one) && static_cast<double>(one.pooling_factor()) == measured;
    });
    return LookupTimes{point.forward_seconds_per_id() * 1e3, point.backward_seconds_per_id() * 1e3};
  };
  return pooling.Between(at(pooling.Low()), at(pooling.High()), [](double ids) { return 1 / ids; });
}

}  // namespace

LookupTimes LookupTimesAt(const LookupCalibration& calibration, double row_bytes, double pooling_factor) {
  Bracket width = {row_bytes};
  for (const Point& point : calibration.points()) width.Offer(point.row_bytes());
  const LookupTimes times =
      width.Between(AtWidth(calibration, width.Low(), pooling_factor),
                    AtWidth(calibration, width.High(), pooling_factor), [](double bytes) { return bytes; });
  const double beyond = std::max(row_bytes / width.High(), 1.0);
  return {times.forward_ms * beyond, times.backward_ms * beyond};
}

}  // namespace preflight::sharding
