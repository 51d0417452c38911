#include "lib/memory/csv.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/base/checked.h"
#include "lib/base/csv.h"
#include "lib/base/status.h"
#include "lib/base/units.h"
#include "lib/base/wording.h"
#include "lib/job/validate.h"
#include "re2/re2.h"

namespace preflight {
namespace {

enum class Column : uint8_t { kId, kLower, kUpper, kSize, kAlignment, kOffset, kGaps, kOther };

struct ColumnName {
  std::string_view name;
  Column column;
};

// The first of each column is its usual name. "end" is the last step at which the buffer is alive.
constexpr std::array<ColumnName, 13> kColumnNames = {{
    {"id", Column::kId},
    {"buffer", Column::kId},
    {"buffer_id", Column::kId},
    {"lower", Column::kLower},
    {"start", Column::kLower},
    {"begin", Column::kLower},
    {"upper", Column::kUpper},
    {"end", Column::kUpper},
    {"size", Column::kSize},
    {"size_bytes", Column::kSize},
    {"alignment", Column::kAlignment},
    {"offset", Column::kOffset},
    {"gaps", Column::kGaps},
}};
constexpr std::array kRequired = {Column::kId, Column::kLower, Column::kUpper, Column::kSize};
constexpr int kMostLinesAboveHeader = 50;

// "Buffer ID" and "Size (bytes)" are buffer_id and size_bytes.
std::string Plain(std::string_view name) {
  return absl::StrJoin(absl::StrSplit(absl::AsciiStrToLower(name), absl::ByAnyChar(" _-()#*:\n"), absl::SkipEmpty()),
                       "_");
}

struct Header {
  std::vector<std::string> names;
  std::vector<Column> columns;
  int64_t end_shift = 0;  // 1 where the table gives the last step, and not the one after it.

  explicit Header(std::vector<std::string> cells = {}) : names(std::move(cells)) {
    while (!names.empty() && names.back().empty()) names.pop_back();
    for (const std::string& name : names) {
      const std::string plain = Plain(name);
      const auto* known = std::ranges::find(kColumnNames, plain, &ColumnName::name);
      columns.push_back(known == kColumnNames.end() ? Column::kOther : known->column);
      if (plain == "end") end_shift = 1;
    }
  }

  bool Has(Column column) const { return std::ranges::count(columns, column) > 0; }
  int64_t Score() const {
    return std::ranges::count_if(kRequired, [this](Column column) { return Has(column); });
  }
};

struct Sheet {
  Header header;
  char separator = ',';
  std::string_view text;  // From the header on.
  int64_t line = 1;
};

// The line and separator that give the most of the required columns. Titles and comments above it are passed over.
Sheet FindHeader(std::string_view text) {
  constexpr size_t kLongestHeader = 1 << 16;
  Sheet best;
  std::vector<std::string> cells;
  for (int line = 1; line <= kMostLinesAboveHeader && !text.empty() && best.header.Score() < std::ssize(kRequired);
       ++line) {
    const size_t length = std::min(text.find('\n'), text.size() - 1) + 1;
    for (const char separator : {',', ';', '\t', '|', ' '}) {
      if (length > kLongestHeader || !CsvReader(text.substr(0, length), separator).Next(cells).value_or(false))
        continue;
      if (Header header(cells); header.Score() > best.header.Score()) best = {std::move(header), separator, text, line};
    }
    text.remove_prefix(length);
  }
  return best;
}

absl::Status CheckHeader(const Header& header) {
  std::vector<std::string_view> others;
  for (size_t i = 0; i < header.columns.size(); ++i) {
    const auto first = std::ranges::find(header.columns, header.columns[i]) - header.columns.begin();
    if (header.columns[i] == Column::kOther) {
      others.push_back(header.names[i]);
    } else if (first != static_cast<int64_t>(i)) {
      return Error("the columns ", Quoted(header.names[first]), " and ", Quoted(header.names[i]), " mean the same");
    }
  }
  for (const ColumnName& spelling : kColumnNames) {
    const bool required = std::ranges::count(kRequired, spelling.column) > 0;
    if (header.Has(spelling.column) ||
        &spelling != std::ranges::find(kColumnNames, spelling.column, &ColumnName::column))
      continue;
    // A misspelt optional column would be carried along, and the plan would break its rule.
    for (const std::string_view other : others) {
      if (IsSlipFor(Plain(other), spelling.name))
        return Error("there is a column ", Quoted(other), "; did you mean ", Quoted(spelling.name), "?");
    }
    if (required)
      return Error("there is no column ", Quoted(spelling.name), "; the header needs id, lower, upper and size");
  }
  return absl::OkStatus();
}

absl::Status ReadGaps(std::string_view cell, int64_t end_shift, Buffer& buffer) {
  static constexpr LazyRE2 kGap = {R"((\d{1,18})-(\d{1,18})(?:@(\d{1,18}):(\d{1,18}))?)"};
  for (const std::string_view text : absl::StrSplit(cell, ' ', absl::SkipEmpty())) {
    int64_t lower = 0;
    int64_t upper = 0;
    std::optional<int64_t> from;
    std::optional<int64_t> to;
    if (!RE2::FullMatch(text, *kGap, &lower, &upper, &from, &to))
      return Error(Quoted(text), " is not a gap such as 4-7 or 4-7@0:16");
    Buffer::Gap& gap = *buffer.add_gaps();
    gap.set_lower(lower);
    gap.set_upper(upper + end_shift);
    gap.set_held_from(from.value_or(0));
    gap.set_held_to(to.value_or(0));
  }
  return absl::OkStatus();
}

absl::Status ReadCell(const Sheet& sheet, Column column, const std::string& cell, Buffer& buffer) {
  if (column == Column::kOther) buffer.add_other_cells(cell);
  if (column == Column::kId) buffer.set_id(cell);
  if (column == Column::kGaps) return ReadGaps(cell, sheet.header.end_shift, buffer);
  if (cell.empty() && std::ranges::count(kRequired, column) > 0) return Error("the cell is empty");
  if (cell.empty() || column == Column::kOther || column == Column::kId) return absl::OkStatus();

  const bool has_unit = column != Column::kLower && column != Column::kUpper && absl::ascii_toupper(cell.back()) == 'B';
  ASSIGN_OR_RETURN(const int64_t number, has_unit ? ParseBytes(cell) : ParseCsvInteger(cell, sheet.separator));
  if (column == Column::kLower) buffer.set_lower(number);
  if (column == Column::kSize) buffer.set_size(number);
  if (column == Column::kAlignment) buffer.set_alignment(number);
  if (column == Column::kOffset) {
    buffer.set_offset(number);
    buffer.set_pinned(true);
  }
  if (column != Column::kUpper) return absl::OkStatus();
  const std::optional<int64_t> upper = CheckedAdd(number, sheet.header.end_shift);
  if (!upper) return Error("the step after ", number, " overflows 64 bits");
  buffer.set_upper(*upper);
  return absl::OkStatus();
}

absl::Status ReadRow(const Sheet& sheet, std::vector<std::string>& cells, Buffer& buffer) {
  const Header& header = sheet.header;
  while (cells.size() > header.columns.size() && cells.back().empty()) cells.pop_back();
  if (cells.size() > header.columns.size()) {
    return Error("it has ", Count(std::ssize(cells), "cell"), ", but the header has ", header.columns.size());
  }
  cells.resize(header.columns.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    const absl::Status status = ReadCell(sheet, header.columns[i], cells[i], buffer);
    if (!status.ok()) return At("column " + Quoted(header.names[i]), status);
  }
  const absl::Status valid = ValidateBuffer(buffer);
  return valid.ok() ? valid : At("buffer " + Quoted(buffer.id()), valid);
}

// A comment, or the header again where two files were joined. An id may start with "#" too, but then has numbers after
// it.
bool IsNoRow(const Header& header, const std::vector<std::string>& cells) {
  if (!cells[0].starts_with('#')) return cells == header.names;
  const size_t size = std::ranges::find(header.columns, Column::kSize) - header.columns.begin();
  const bool has_size = size < cells.size() && !cells[size].empty() && absl::ascii_isdigit(cells[size][0]);
  return !has_size || header.columns[0] != Column::kId || cells[0].starts_with("# ");
}

// A spreadsheet's last row: it is called a total, and its size is the sum of those above.
bool IsTotal(const Sheet& sheet, const std::vector<std::string>& cells, const MemoryPlan& plan) {
  static constexpr LazyRE2 kLabel = {"(?i)(grand )?totals?:?"};
  const auto cell = [&](Column column) {
    const size_t i = std::ranges::find(sheet.header.columns, column) - sheet.header.columns.begin();
    return i < cells.size() ? std::string_view(cells[i]) : "";
  };
  if (plan.buffers_size() < 2 || !RE2::FullMatch(cell(Column::kId), *kLabel)) return false;
  std::optional<int64_t> sum = 0;
  for (const Buffer& buffer : plan.buffers()) sum = CheckedAdd(sum, buffer.size());
  return ParseCsvInteger(cell(Column::kSize), sheet.separator).value_or(-1) == sum;
}

std::string CellOf(const Buffer& buffer, Column column, int64_t end_shift) {
  const auto number = [](bool present, int64_t value) { return present ? absl::StrCat(value) : ""; };
  switch (column) {
    case Column::kId:
      return buffer.id();
    case Column::kLower:
      return absl::StrCat(buffer.lower());
    case Column::kUpper:
      return absl::StrCat(buffer.upper() - end_shift);
    case Column::kSize:
      return number(buffer.has_size(), buffer.size());
    case Column::kAlignment:
      return number(buffer.has_alignment(), buffer.alignment());
    case Column::kOffset:
      return number(buffer.has_offset(), buffer.offset());
    default:
      return absl::StrJoin(buffer.gaps(), " ", [end_shift](std::string* out, const Buffer::Gap& gap) {
        absl::StrAppend(out, gap.lower(), "-", gap.upper() - end_shift);
        if (gap.held_to() > 0) absl::StrAppend(out, "@", gap.held_from(), ":", gap.held_to());
      });
  }
}

}  // namespace

bool HasBufferHeader(std::string_view text) { return FindHeader(text).header.Score() >= std::ssize(kRequired) - 1; }

absl::Status ReadBufferCsv(std::string_view text, MemoryPlan& plan, Findings& findings) {
  const Sheet sheet = FindHeader(text);
  if (sheet.header.Score() == 0)
    return Error("line 1: it is not a Job, and has no CSV header with id, lower, upper and size");
  RETURN_IF_ERROR(At(absl::StrCat("line ", sheet.line), CheckHeader(sheet.header)));
  plan.mutable_csv_columns()->Assign(sheet.header.names.begin(), sheet.header.names.end());

  CsvReader reader(sheet.text, sheet.separator, sheet.line);
  std::vector<std::string> cells;
  RETURN_IF_ERROR(reader.Next(cells).status());
  absl::flat_hash_map<std::string_view, int64_t> line_of_id;
  while (true) {
    ASSIGN_OR_RETURN(const bool has_row, reader.Next(cells));
    if (!has_row) return absl::OkStatus();
    if (IsNoRow(sheet.header, cells)) continue;
    if (std::vector<std::string> next; IsTotal(sheet, cells, plan) && !CsvReader(reader).Next(next).value_or(true)) {
      findings.Note("total-row", "line ", reader.line(), " is taken for a total, and not for a buffer");
      continue;
    }
    Buffer& buffer = *plan.add_buffers();
    absl::Status status = ReadRow(sheet, cells, buffer);
    if (const auto [entry, is_new] = line_of_id.try_emplace(buffer.id(), reader.line()); status.ok() && !is_new) {
      status = Error("the id ", Quoted(buffer.id()), " is on line ", entry->second, " too");
    }
    if (!status.ok()) return At(absl::StrCat("line ", reader.line()), status);
  }
}

std::string WriteBufferCsv(const MemoryPlan& plan) {
  Header header({plan.csv_columns().begin(), plan.csv_columns().end()});
  const auto any = [&](auto has) { return std::ranges::any_of(plan.buffers(), has); };
  const bool has_gaps = any([](const Buffer& buffer) { return !buffer.gaps().empty(); });
  for (const Column column : {Column::kId, Column::kLower, Column::kUpper, Column::kSize, Column::kAlignment,
                              Column::kGaps, Column::kOffset}) {
    const bool unused =
        (column == Column::kAlignment && !any(&Buffer::has_alignment)) || (column == Column::kGaps && !has_gaps);
    if (header.Has(column) || unused) continue;
    header.names.emplace_back(std::ranges::find(kColumnNames, column, &ColumnName::column)->name);
    header.columns.push_back(column);
  }

  std::string csv;
  AppendCsvRow(header.names, csv);
  std::vector<std::string> cells;
  for (const Buffer& buffer : plan.buffers()) {
    cells.clear();
    int other = 0;
    for (const Column column : header.columns) {
      if (column != Column::kOther) {
        cells.push_back(CellOf(buffer, column, header.end_shift));
      } else {
        cells.push_back(other < buffer.other_cells_size() ? buffer.other_cells(other++) : "");
      }
    }
    AppendCsvRow(cells, csv);
  }
  return csv;
}

}  // namespace preflight
