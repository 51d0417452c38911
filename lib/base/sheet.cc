#include "lib/base/sheet.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/base/csv.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "re2/re2.h"

namespace preflight {

std::string PlainName(std::string_view name) {
  return absl::StrJoin(absl::StrSplit(absl::AsciiStrToLower(name), absl::ByAnyChar(" _-()#*:\n"), absl::SkipEmpty()),
                       "_");
}

int Sheet::Meaning(std::string_view name, absl::Span<const SheetColumn> known) {
  const std::string plain = PlainName(name);
  for (int i = 0; i < std::ssize(known); ++i) {
    for (const std::string_view spelling : absl::StrSplit(known[i].names, ' ')) {
      if (spelling == plain) return i;
    }
  }
  return kOther;
}

Sheet::Sheet(std::string_view text, absl::Span<const SheetColumn> known) : known_(known) {
  constexpr int kMostLinesAboveHeader = 50;
  constexpr size_t kLongestHeader = 1 << 16;
  std::vector<std::string> cells;
  for (int line = 1; line <= kMostLinesAboveHeader && !text.empty() && Score(meanings_) < Required(); ++line) {
    const size_t length = std::min(text.find('\n'), text.size() - 1) + 1;
    for (const char separator : {',', ';', '\t', '|', ' '}) {
      if (length > kLongestHeader || !CsvReader(text.substr(0, length), separator).Next(cells).value_or(false))
        continue;
      while (!cells.empty() && cells.back().empty()) cells.pop_back();
      std::vector<int> meanings;
      meanings.reserve(cells.size());
      for (const std::string& cell : cells) meanings.push_back(Meaning(cell, known));
      if (Score(meanings) > Score(meanings_))
        std::tie(names_, meanings_, separator_, text_, line_) = std::tuple(cells, meanings, separator, text, line);
    }
    text.remove_prefix(length);
  }
}

int Sheet::Required() const { return std::ranges::count_if(known_, &SheetColumn::required); }

int Sheet::Score(absl::Span<const int> meanings) const {
  int score = 0;
  for (int i = 0; i < std::ssize(known_); ++i)
    score += known_[i].required && std::ranges::count(meanings, i) > 0 ? 1 : 0;
  return score;
}

bool Sheet::HasHeader() const { return Score(meanings_) >= std::max(Required() - 1, 1); }

std::string Sheet::RequiredNames() const {
  std::string text;
  int left = Required();
  for (const SheetColumn& column : known_) {
    if (column.required) absl::StrAppend(&text, text.empty() ? "" : --left > 1 ? ", " : " and ", column.name());
  }
  return text;
}

std::string_view Sheet::Cell(const Row& row, int meaning) const {
  const size_t i = std::ranges::find(meanings_, meaning) - meanings_.begin();
  return i < meanings_.size() ? std::string_view(row.cells[i]) : "";
}

absl::Status Sheet::CheckHeader() const {
  if (meanings_.empty()) return Error("it is not a Job, and has no CSV header with ", RequiredNames());
  for (size_t i = 0; i < meanings_.size(); ++i) {
    const size_t first = std::ranges::find(meanings_, meanings_[i]) - meanings_.begin();
    if (meanings_[i] != kOther && first != i)
      return Error("the columns ", Quoted(names_[first]), " and ", Quoted(names_[i]), " mean the same");
  }
  for (int meaning = 0; meaning < std::ssize(known_); ++meaning) {
    if (std::ranges::count(meanings_, meaning) > 0) continue;
    const std::string_view name = known_[meaning].name();
    // A misspelt optional column would be passed over, and the result would break its rule.
    for (size_t i = 0; i < names_.size(); ++i) {
      if (meanings_[i] == kOther && IsSlipFor(PlainName(names_[i]), name))
        return Error("there is a column ", Quoted(names_[i]), "; did you mean ", Quoted(name), "?");
    }
    if (known_[meaning].required)
      return Error("there is no column ", Quoted(name), "; the header needs ", RequiredNames());
  }
  return absl::OkStatus();
}

// A comment, or the header again where two files were joined. A name may start with "#" too, but has numbers after it.
bool Sheet::IsNoRow(const std::vector<std::string>& cells) const {
  if (!cells[0].starts_with('#')) return cells == names_;
  const auto is_number = [&](int meaning) {
    const size_t i = std::ranges::find(meanings_, meaning) - meanings_.begin();
    return i < cells.size() && !cells[i].empty() && absl::ascii_isdigit(cells[i][0]);
  };
  return !is_number(Required() - 1) || meanings_[0] != 0 || cells[0].starts_with("# ");
}

absl::Status Sheet::ForEachRow(absl::FunctionRef<absl::Status(const Row&)> visit) const {
  static constexpr LazyRE2 kTotal = {"(?i)(grand )?totals?:?"};
  RETURN_IF_ERROR(At(absl::StrCat("line ", line_), CheckHeader()));
  CsvReader reader(text_, separator_, line_);
  Row row;
  std::vector<std::string>& cells = row.cells;
  RETURN_IF_ERROR(reader.Next(cells).status());
  while (true) {
    ASSIGN_OR_RETURN(const bool has_row, reader.Next(cells));
    if (!has_row) return absl::OkStatus();
    while (cells.size() > names_.size() && cells.back().empty()) cells.pop_back();
    if (IsNoRow(cells)) continue;
    row.line = reader.line();
    if (cells.size() > names_.size())
      return Error("line ", row.line, ": it has ", Count(std::ssize(cells), "cell"), ", but the header has ",
                   names_.size());
    cells.resize(names_.size());
    const std::string_view name = Cell(row, 0);
    std::vector<std::string> next;
    row.is_last_and_called_total = name.size() >= 5 && absl::ascii_isalpha(name[4]) && RE2::FullMatch(name, *kTotal) &&
                                   !CsvReader(reader).Next(next).value_or(true);
    if (const absl::Status status = visit(row); !status.ok()) return At(absl::StrCat("line ", row.line), status);
  }
}

absl::Status Sheet::ForEachCell(const Row& row,
                                absl::FunctionRef<absl::Status(int meaning, const std::string&)> visit) const {
  for (size_t i = 0; i < meanings_.size(); ++i) {
    const bool lacks = row.cells[i].empty() && meanings_[i] != kOther && known_[meanings_[i]].required;
    const absl::Status status = lacks ? Error("the cell is empty") : visit(meanings_[i], row.cells[i]);
    if (!status.ok()) return At("column " + Quoted(names_[i]), status);
  }
  return absl::OkStatus();
}

}  // namespace preflight
