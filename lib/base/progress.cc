#include "lib/base/progress.h"

#include <unistd.h>

#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace preflight {
namespace {

constexpr absl::Duration kQuietStart = absl::Milliseconds(500);
constexpr absl::Duration kInterval = absl::Milliseconds(200);

}  // namespace

ProgressLine::ProgressLine()
    : start_(absl::Now()), next_update_(isatty(STDERR_FILENO) != 0 ? start_ + kQuietStart : absl::InfiniteFuture()) {}

ProgressLine::~ProgressLine() {
  if (shown_) std::fputs("\r\x1B[K", stderr);
}

void ProgressLine::Update(absl::FunctionRef<std::string()> text) {
  const absl::Time now = absl::Now();
  if (now < next_update_) return;
  next_update_ = now + kInterval;
  shown_ = true;
  absl::FPrintF(stderr, "\r%.1f s: %s\x1B[K", absl::ToDoubleSeconds(now - start_), text());
}

}  // namespace preflight
