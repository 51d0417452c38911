#ifndef LIB_BASE_CSV_H_
#define LIB_BASE_CSV_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace preflight {

// Reads the rows of a table as RFC 4180 and spreadsheets write them.
class CsvReader {
 public:
  // With a space as the separator, any run of blanks parts two cells.
  CsvReader(std::string_view text, char separator, int64_t first_line = 1)
      : rest_(text), separator_(separator), next_line_(first_line) {}

  // Reads the next row that has something in it; false at the end. Blanks around a cell are dropped, unless quoted.
  absl::StatusOr<bool> Next(std::vector<std::string>& cells);
  // The line on which that row starts.
  int64_t line() const { return line_; }

 private:
  absl::Status ReadCell(std::string& cell);
  absl::Status ReadQuoted(std::string& cell);
  void SkipBlanks();

  std::string_view rest_;
  char separator_;
  int64_t next_line_;
  int64_t line_ = 0;
};

// Appends a line of comma-separated cells. Text that a spreadsheet would run as a formula gets an apostrophe in front,
// which CsvReader takes off again.
void AppendCsvRow(absl::Span<const std::string> cells, std::string& csv);

// Reads a whole number as a spreadsheet may show it: "1024", "1024.0", "1,024,000", "1 024", "1e3". Refuses what
// could be another number: "1.024", and "1.2E+09", whose digits the spreadsheet has dropped.
absl::StatusOr<int64_t> ParseCsvInteger(std::string_view cell, char separator);

}  // namespace preflight

#endif  // LIB_BASE_CSV_H_
