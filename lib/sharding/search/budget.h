#ifndef LIB_SHARDING_SEARCH_BUDGET_H_
#define LIB_SHARDING_SEARCH_BUDGET_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/time/clock.h"
#include "lib/base/interrupt.h"

namespace preflight::sharding {

// How long one stage of a search may go on: for an amount of work, or by the clock if the user has asked for that.
class Budget {
 public:
  Budget(double work, std::optional<absl::Duration> time) : work_(work), time_(time) {}

  // From 0 to 1.
  double Spent(int64_t work) const {
    if (InterruptCatcher::Caught()) return 1;
    const double spent = time_ ? absl::FDivDuration(absl::Now() - start_, *time_) : static_cast<double>(work) / work_;
    return spent < 1 ? spent : 1;
  }

 private:
  double work_;
  std::optional<absl::Duration> time_;
  absl::Time start_ = absl::Now();
};

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_SEARCH_BUDGET_H_
