#ifndef LIB_BENCH_REFERENCE_H_
#define LIB_BENCH_REFERENCE_H_

#include "absl/status/status.h"
#include "lib/bench/workload.h"

namespace preflight {

// Judges a result by plain loops over the definition, which share no code with the kernels. What is only moved must
// have the same bits, and a sum must be within what rounding allows. The workload's ids and offsets are in range.
absl::Status CheckResult(const Workload& workload, kernels::Pass pass, const PassResult& result);

}  // namespace preflight

#endif  // LIB_BENCH_REFERENCE_H_
