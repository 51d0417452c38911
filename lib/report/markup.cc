#include "lib/report/markup.h"

#include "absl/strings/str_replace.h"
#include "lib/base/wording.h"

namespace preflight::report {

std::string EscapeMarkup(std::string_view text) {
  // XML allows the last two nowhere.
  return absl::StrReplaceAll(
      Printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"\uFFFE", "\uFFFD"}, {"\uFFFF", "\uFFFD"}});
}

}  // namespace preflight::report
