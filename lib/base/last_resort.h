#ifndef LIB_BASE_LAST_RESORT_H_
#define LIB_BASE_LAST_RESORT_H_

#include <array>
#include <string_view>

namespace preflight {

// Turns running out of memory, and a crash under a CrashBlame, into a message and exit 2. `tool` must outlive the run.
void InstallLastResorts(std::string_view tool);

// While one lives, a crash is the fault of the input. It is for calls into a library that trusts what it is given, and
// is made before any output is begun. The texts must outlive it.
class CrashBlame {
 public:
  CrashBlame(std::string_view cause, std::string_view kind, std::string_view name);
  CrashBlame(const CrashBlame&) = delete;
  CrashBlame& operator=(const CrashBlame&) = delete;
  ~CrashBlame();

  const std::array<std::string_view, 4>& message() const { return message_; }

 private:
  std::array<std::string_view, 4> message_;
  const CrashBlame* outer_;
};

}  // namespace preflight

#endif  // LIB_BASE_LAST_RESORT_H_
