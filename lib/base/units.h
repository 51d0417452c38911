#ifndef LIB_BASE_UNITS_H_
#define LIB_BASE_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace preflight {

// "4096", "80GiB", "1.5 GB". KB, MB, GB, TB and PB are powers of 1000, and KiB to PiB of 1024, in any letter case.
// A fraction of a byte is rounded down.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

// "512 B", "1.50 GiB".
std::string FormatBytes(int64_t bytes);

// Both of the above: "1.50 GiB (1610612736 bytes)". For figures that people compare.
std::string FormatBytesExactly(int64_t bytes);

}  // namespace preflight

#endif  // LIB_BASE_UNITS_H_
