#include "lib/base/interrupt.h"

#include <atomic>

namespace preflight {
namespace {

std::atomic<bool> caught = false;

}  // namespace

InterruptCatcher::InterruptCatcher() {
  sigaction(SIGINT, nullptr, &previous_);
  // A shell shields its background jobs from Ctrl-C by having them ignore it.
  if (previous_.sa_handler == SIG_IGN || caught) return;
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { caught = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

InterruptCatcher::~InterruptCatcher() { sigaction(SIGINT, &previous_, nullptr); }

bool InterruptCatcher::Caught() { return caught; }

}  // namespace preflight
