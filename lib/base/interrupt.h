#ifndef LIB_BASE_INTERRUPT_H_
#define LIB_BASE_INTERRUPT_H_

#include <csignal>

namespace preflight {

// While one lives, Ctrl-C asks a search to end with what it has. A second Ctrl-C ends the process as usual.
class InterruptCatcher {
 public:
  InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  // Whether one has been caught in this process. Any thread may ask.
  static bool Caught();

 private:
  struct sigaction previous_{};
};

}  // namespace preflight

#endif  // LIB_BASE_INTERRUPT_H_
