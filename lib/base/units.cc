#include "lib/base/units.h"

#include <limits>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "re2/re2.h"

namespace preflight {
namespace {

constexpr std::string_view kPrefixes = "KMGTPE";

}  // namespace

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  static constexpr LazyRE2 kSize = {R"((?i)\s*(\d+)(?:\.(\d{1,18}))?\s*(?:([KMGTPE])(i?)(B?)|B|bytes?)?\s*)"};
  std::string whole;
  std::string fraction;
  std::string prefix;
  std::string binary;
  std::string suffix;
  if (!RE2::FullMatch(text, *kSize, &whole, &fraction, &prefix, &binary, &suffix)) {
    return Error(Quoted(text), " is not a size; write it like 4096, 512MiB or 80GB");
  }
  if (!prefix.empty() && binary.empty() && suffix.empty()) {
    const std::string upper = absl::AsciiStrToUpper(prefix);
    return Error(Quoted(text), " could be in ", upper, "iB or ", upper, "B; write one of them");
  }
  absl::int128 unit = 1;
  const size_t power = prefix.empty() ? 0 : kPrefixes.find(absl::ascii_toupper(prefix[0])) + 1;
  for (size_t i = 0; i < power; ++i) unit *= binary.empty() ? 1000 : 1024;

  int64_t units = 0;
  int64_t fraction_e18 = 0;
  fraction.resize(18, '0');
  if (absl::SimpleAtoi(whole, &units) && absl::SimpleAtoi(fraction, &fraction_e18)) {
    const absl::int128 bytes = (unit * units) + (unit * fraction_e18 / 1'000'000'000'000'000'000);
    if (bytes <= std::numeric_limits<int64_t>::max()) return static_cast<int64_t>(bytes);
  }
  return Error(Quoted(text), " is more bytes than fit in 64 bits");
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  size_t power = 0;
  double scaled = static_cast<double>(bytes) / 1024;
  for (; scaled >= 1024; ++power) scaled /= 1024;
  return absl::StrFormat("%.2f %ciB", scaled, kPrefixes[power]);
}

std::string FormatBytesExactly(int64_t bytes) {
  return bytes < 1024 ? Count(bytes, "byte") : absl::StrCat(FormatBytes(bytes), " (", bytes, " bytes)");
}

}  // namespace preflight
