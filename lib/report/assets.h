#ifndef LIB_REPORT_ASSETS_H_
#define LIB_REPORT_ASSETS_H_

namespace preflight::report {

// page.css and page.js.
extern const char* const kPageStyle;
extern const char* const kPageScript;

}  // namespace preflight::report

#endif  // LIB_REPORT_ASSETS_H_
