#ifndef LIB_BASE_SHEET_H_
#define LIB_BASE_SHEET_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace preflight {

struct SheetColumn {
  std::string_view names;  // Parted by spaces. The first is the usual one.
  bool required = false;

  std::string_view name() const { return names.substr(0, names.find(' ')); }
};

// "Buffer ID" and "Size (bytes)" are buffer_id and size_bytes.
std::string PlainName(std::string_view name);

// A table whose columns are found by name, as people save it: with any separator, a title above it, and comments.
class Sheet {
 public:
  static constexpr int kOther = -1;

  struct Row {
    std::vector<std::string> cells;  // As many as the header has.
    int64_t line = 0;
    bool is_last_and_called_total = false;
  };

  // Takes the line and the separator that give the most required columns. In `known` the required ones come
  // first: the one that names the rows, and last a number.
  // The arguments must outlive the sheet.
  Sheet(std::string_view text, absl::Span<const SheetColumn> known);

  // The position in `known` of the column of that name, or kOther.
  static int Meaning(std::string_view name, absl::Span<const SheetColumn> known);

  // It has all required columns, or all but one.
  bool HasHeader() const;
  const std::vector<std::string>& names() const { return names_; }
  const std::vector<int>& meanings() const { return meanings_; }
  char separator() const { return separator_; }
  // Empty if the sheet lacks the column.
  std::string_view Cell(const Row& row, int meaning) const;

  // Checks the header, and visits each row. A failure gets its line.
  absl::Status ForEachRow(absl::FunctionRef<absl::Status(const Row&)> visit) const;
  // A failure gets its column.
  absl::Status ForEachCell(const Row& row,
                           absl::FunctionRef<absl::Status(int meaning, const std::string&)> visit) const;

 private:
  int Score(absl::Span<const int> meanings) const;
  int Required() const;
  std::string RequiredNames() const;
  absl::Status CheckHeader() const;
  bool IsNoRow(const std::vector<std::string>& cells) const;

  absl::Span<const SheetColumn> known_;
  std::vector<std::string> names_;
  std::vector<int> meanings_;
  char separator_ = ',';
  std::string_view text_;  // From the header on.
  int64_t line_ = 1;
};

}  // namespace preflight

#endif  // LIB_BASE_SHEET_H_
