#include "lib/base/last_resort.h"

#include <unistd.h>

#include <csignal>
#include <new>
#include <tuple>

namespace preflight {
namespace {

std::string_view tool_name;
thread_local const CrashBlame* volatile innermost_blame = nullptr;

// It allocates nothing, and so is safe in a signal handler.
[[noreturn]] void ExitWith(const std::array<std::string_view, 4>& message) {
  const auto print = [](std::string_view text) { std::ignore = write(STDERR_FILENO, text.data(), text.size()); };
  print(tool_name);
  print(": error: ");
  for (const std::string_view piece : message) print(piece);
  print("\n");
  _exit(2);
}

void OnCrash(int signal) {
  if (innermost_blame != nullptr) ExitWith(innermost_blame->message());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void InstallLastResorts(std::string_view tool) {
  tool_name = tool;
  std::set_new_handler([] { ExitWith({"out of memory"}); });
  for (const int signal : {SIGSEGV, SIGFPE}) std::signal(signal, OnCrash);
}

CrashBlame::CrashBlame(std::string_view cause, std::string_view kind, std::string_view name)
    : message_({cause, kind, " ", name}), outer_(innermost_blame) {
  innermost_blame = this;
}

CrashBlame::~CrashBlame() { innermost_blame = outer_; }

}  // namespace preflight
