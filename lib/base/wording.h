#ifndef LIB_BASE_WORDING_H_
#define LIB_BASE_WORDING_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"

namespace preflight {

// Pieces of messages for people.

// In double quotes, with control characters escaped and any script left as it is.
std::string Quoted(std::string_view text);

// With control characters escaped, so that a name cannot break a line or steer a terminal.
std::string Printable(std::string_view text);

// `; did you mean "x"?` for the candidate nearest to `word`, or nothing if none is near.
std::string DidYouMean(std::string_view word, absl::Span<const std::string_view> candidates);

// `word` is `right` with one letter wrong, missing, added or swapped, or is the first five or more of its letters.
bool IsSlipFor(std::string_view word, std::string_view right);

// "1 op", "2 ops".
std::string Count(int64_t count, std::string_view noun);

// `"a", "b" and "c"`, or the first `most` of them and "and 7 more".
std::string QuotedList(absl::Span<const std::string> names, size_t most = 8);

// Ascending numbers as "0-3, 8", or "0, 8, ..., 1016".
std::string Ranges(absl::Span<const int> numbers);

// Rows as aligned columns. `sides` has 'l' or 'r' for each column.
std::string Columns(absl::Span<const std::vector<std::string>> rows, std::string_view sides);

}  // namespace preflight

#endif  // LIB_BASE_WORDING_H_
