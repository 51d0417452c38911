#ifndef LIB_REPORT_MARKUP_H_
#define LIB_REPORT_MARKUP_H_

#include <string>
#include <string_view>

namespace preflight::report {

// Text as it can stand in an element or a quoted attribute of HTML or XML.
std::string EscapeMarkup(std::string_view text);

}  // namespace preflight::report

#endif  // LIB_REPORT_MARKUP_H_
