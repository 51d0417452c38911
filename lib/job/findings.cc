#include "lib/job/findings.h"

#include "absl/strings/ascii.h"
#include "lib/base/encoding.h"
#include "lib/base/wording.h"

namespace preflight {

void Findings::Add(Finding::Severity severity, std::string_view code, std::string_view message) {
  Finding& finding = all_.emplace_back();
  finding.set_severity(severity);
  finding.set_code(code);
  finding.set_message(ForceUtf8(message));
}

std::string FindingLine(const Finding& finding) {
  return Printable(absl::StrCat(finding.tool(), ": ", absl::AsciiStrToLower(Finding::Severity_Name(finding.severity())),
                                ": ", finding.message(), " [", finding.code(), "]")) +
         "\n";
}

}  // namespace preflight
