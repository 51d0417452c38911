#ifndef LIB_BASE_PROGRESS_H_
#define LIB_BASE_PROGRESS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"

namespace preflight {

// One line on standard error that is written over, and wiped at the end. It shows only on a terminal, and only once
// the work has taken long enough for someone to wonder.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // Shows the seconds so far and the text. Most calls return at once, without asking for the text.
  void Update(absl::FunctionRef<std::string()> text);

 private:
  absl::Time start_;
  absl::Time next_update_;
  bool shown_ = false;
};

}  // namespace preflight

#endif  // LIB_BASE_PROGRESS_H_
