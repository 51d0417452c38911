#include "lib/base/wording.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace preflight {
namespace {

// Insertions, deletions, substitutions and swaps of neighbours. Letter case is free.
size_t EditDistance(std::string_view a, std::string_view b) {
  const auto same = [](char x, char y) { return absl::ascii_tolower(x) == absl::ascii_tolower(y); };
  std::vector<size_t> two_back(b.size() + 1);
  std::vector<size_t> one_back(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(two_back, one_back);
    std::swap(one_back, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({one_back[j] + 1, row[j - 1] + 1, one_back[j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], two_back[j - 2] + 1);
      }
    }
  }
  return row.back();
}

size_t Characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string Quoted(std::string_view text) { return absl::StrCat("\"", Printable(text), "\""); }

std::string Printable(std::string_view text) {
  std::string printable;
  for (const char byte : text) {
    if (absl::ascii_iscntrl(byte)) {
      printable += absl::CEscape(std::string_view(&byte, 1));
    } else {
      printable += byte;
    }
  }
  return printable;
}

std::string DidYouMean(std::string_view word, absl::Span<const std::string_view> candidates) {
  constexpr size_t kLongestWord = 200;
  if (word.size() > kLongestWord) return "";
  const size_t near = std::min(word.size() / 2, 1 + (word.size() / 3));
  std::string_view best;
  size_t best_distance = near + 1;
  for (const std::string_view candidate : candidates) {
    const size_t length_gap = std::max(word.size(), candidate.size()) - std::min(word.size(), candidate.size());
    size_t distance = length_gap <= near ? EditDistance(word, candidate) : length_gap;
    // "dim" for "dims_of", or "batch" for "batch_size".
    if (word.size() >= 3 && (candidate.starts_with(word) || (candidate.size() >= 3 && word.starts_with(candidate)))) {
      distance = std::min(distance, near);
    }
    if (distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best.empty() ? "" : absl::StrCat("; did you mean ", Quoted(best), "?");
}

bool IsSlipFor(std::string_view word, std::string_view right) {
  if (word.size() >= 5 && right.starts_with(word)) return true;
  return word.size() <= right.size() + 1 && EditDistance(word, right) <= 1;
}

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string QuotedList(absl::Span<const std::string> names, size_t most) {
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), most); ++i) {
    if (i > 0) list += i + 1 == names.size() ? " and " : ", ";
    list += Quoted(names[i]);
  }
  if (names.size() > most) absl::StrAppend(&list, " and ", names.size() - most, " more");
  return list;
}

std::string Ranges(absl::Span<const int> numbers) {
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    // Every n-th rank, as the groups of a mesh are, would otherwise take a number each.
    size_t end = first + 1;
    while (end < numbers.size() && numbers[end] - numbers[end - 1] == numbers[first + 1] - numbers[first]) ++end;
    absl::StrAppend(&text, first > 0 ? ", " : "", numbers[first]);
    if (last > first) {
      absl::StrAppend(&text, "-", numbers[last]);
    } else if (end - first > 6) {
      absl::StrAppend(&text, ", ", numbers[first + 1], ", ..., ", numbers[last = end - 1]);
    }
  }
  return text;
}

std::string Columns(absl::Span<const std::vector<std::string>> rows, std::string_view sides) {
  std::vector<size_t> widths(sides.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Characters(Printable(row[i])));
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Printable(row[i]);
      const std::string padding(widths[i] - Characters(cell), ' ');
      absl::StrAppend(&line, "  ", sides[i] == 'r' ? padding + cell : cell + padding);
    }
    absl::StrAppend(&table, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return table;
}

}  // namespace preflight
