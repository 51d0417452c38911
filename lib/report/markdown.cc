#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/base/enums.h"
#include "lib/base/wording.h"
#include "lib/report/report.h"

namespace preflight::report {
namespace {

constexpr size_t kMostRows = 15;
constexpr size_t kMostGrids = 4;
constexpr size_t kMostFindings = 30;
constexpr size_t kMostBytes = 600;

std::string Escape(std::string_view text) {
  const std::string printable = Printable(text);
  std::string escaped;
  for (size_t i = 0; i < printable.size(); ++i) {
    const char letter = printable[i];
    if (i >= kMostBytes && (letter & 0xC0) != 0x80) return escaped + "...";
    if (absl::StrContains("\\`*_[]<>|~&#!$", letter) || (letter == '@' && printable[i + 1] != ' ')) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

void AppendGrid(const Grid& grid, std::string& text) {
  absl::StrAppend(&text, "\n", Escape(grid.title), ":\n\n|");
  for (const std::string& name : grid.header) absl::StrAppend(&text, " ", Escape(name), " |");
  text += "\n|";
  for (const char side : grid.sides) text += side == 'r' ? " ---: |" : " --- |";
  for (const std::vector<Cell>& row : absl::MakeSpan(grid.rows).subspan(0, kMostRows)) {
    text += "\n|";
    for (const Cell& cell : row)
      absl::StrAppend(&text, cell.marked ? " **" : " ", Escape(cell.text), cell.marked ? "** |" : " |");
  }
  text += "\n";
  if (grid.rows.size() > kMostRows) absl::StrAppend(&text, "\nAnd ", grid.rows.size() - kMostRows, " more.\n");
}

}  // namespace

std::string WriteMarkdown(const Report& report) {
  std::string text = absl::StrCat("## Preflight: ", report.Verdict(), "\n\n");
  if (!report.title.empty()) absl::StrAppend(&text, "Of ", Escape(report.title), ".\n\n");
  for (const Section& section : report.sections)
    absl::StrAppend(&text, "- **", section.title, ".** ", Escape(section.answer), ".\n");
  if (!report.findings.empty()) text += "\n### Findings\n\n";
  for (const Finding& finding : absl::MakeSpan(report.findings).subspan(0, kMostFindings)) {
    absl::StrAppend(&text, "- **", EnumText(finding.severity()), ":** ", Escape(finding.message()), " (",
                    Escape(finding.tool()), ", ", Escape(finding.code()), ")\n");
  }
  if (report.findings.size() > kMostFindings)
    absl::StrAppend(&text, "- And ", report.findings.size() - kMostFindings, " more.\n");
  for (const Section& section : report.sections) {
    std::string grids;
    for (const Grid& grid : absl::MakeSpan(section.grids).subspan(0, kMostGrids)) {
      if (!grid.rows.empty()) AppendGrid(grid, grids);
    }
    if (!grids.empty())
      absl::StrAppend(&text, "\n<details><summary>", section.title, "</summary>\n", grids, "\n</details>\n");
  }
  return text;
}

}  // namespace preflight::report
