// A small coverage-guided fuzzer. libFuzzer would need Clang, and the pinned libraries are built with GCC.
// Usage: fuzz TARGET SECONDS CRASH_FILE SEED_FILE...

#include <sanitizer/common_interface_defs.h>
#include <sys/time.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <vector>

#include "absl/log/globals.h"
#include "absl/strings/numbers.h"
#include "tools/fuzz/targets.h"

namespace {

constexpr size_t kLongestInput = 64 << 10;
constexpr int kHangSeconds = 30;
constexpr auto kOddValues = std::to_array<std::string_view>(
    {"-1", "0", "1e308", "nan", "2147483647", "4294967296", "9223372036854775807", "-9223372036854775808", "\"\"", "[]",
     "{}", "null", "\xFF\xFF\xFF\xFF", "\xFF\xFF\xFF\x7F", "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x7F", "\n", ","});

std::array<bool, 1 << 20> seen_edges;
size_t edges = 0;
uintptr_t last_place = 0;
const std::string* current_input = nullptr;
const char* crash_path = nullptr;

void SaveInput() {
  if (current_input != nullptr) std::ofstream(crash_path, std::ios::binary) << *current_input;
}

void Mutate(std::string& bytes, const std::string& other, std::mt19937_64& random) {
  const auto below = [&](size_t limit) { return random() % std::max<size_t>(limit, 1); };
  const size_t at = below(bytes.size());
  const size_t length = 1 + below(size_t{2} << below(8));
  const std::string_view odd = kOddValues[below(kOddValues.size())];
  // Changes that keep the length, or the tokens of a text, get further into most formats.
  const size_t digit = std::min(bytes.find_first_of("0123456789", at), bytes.size());
  const size_t quote = std::min(bytes.find('"', at), bytes.size());
  const size_t other_quote = std::min(other.find('"', below(other.size())), other.size());
  switch (below(8)) {
    case 0:
      bytes.replace(at, 1, 1, static_cast<char>(random()));
      break;
    case 1:
      bytes.replace(at, 1, 1, static_cast<char>(bytes[at] + below(5) - 2));
      break;
    case 2:
      bytes.erase(at, length);
      break;
    case 3:
      bytes.insert(at, other, below(other.size()), length);
      break;
    case 4:
      bytes.replace(at, odd.size(), odd);
      break;
    case 5:
      bytes.replace(digit, bytes.find_first_not_of("0123456789", digit) - digit, odd);
      break;
    case 6:
      bytes.replace(digit, 1, 1, static_cast<char>('0' + below(10)));
      break;
    default:
      bytes.replace(quote, bytes.find('"', quote + 1) - quote, other, other_quote,
                    other.find('"', other_quote + 1) - other_quote);
  }
  bytes.resize(std::min(bytes.size(), kLongestInput));
}

// Returns whether it reached new code.
bool Try(preflight::fuzz::Target target, const std::string& input) {
  const size_t before = edges;
  current_input = &input;
  const itimerval limit = {.it_value = {.tv_sec = kHangSeconds}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  target(input).IgnoreError();
  current_input = nullptr;
  return edges > before;
}

}  // namespace

// GCC calls this from every basic block.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((no_sanitize("address", "undefined"), optimize("O2"))) void __sanitizer_cov_trace_pc() {
  const auto place = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  bool& seen = reinterpret_cast<bool*>(&seen_edges)[(place ^ last_place) % sizeof(seen_edges)];
  edges += seen ? 0 : 1;
  seen = true;
  last_place = place >> 1;
}

int main(int argc, char** argv) {
  int seconds = 0;
  const preflight::fuzz::Target target = argc < 5 ? nullptr : preflight::fuzz::FindTarget(argv[1]);
  if (target == nullptr || !absl::SimpleAtoi(argv[2], &seconds)) {
    std::cerr << "Usage: fuzz TARGET SECONDS CRASH_FILE SEED_FILE...\nTARGET is " << preflight::fuzz::kTargetNames
              << ".\n";
    return 2;
  }
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  crash_path = argv[3];
  __sanitizer_set_death_callback(SaveInput);
  std::signal(SIGPROF, [](int /*signal*/) { std::abort(); });
  std::vector<std::string> corpus;
  for (int i = 4; i < argc; ++i) {
    corpus.push_back((std::ostringstream() << std::ifstream(argv[i], std::ios::binary).rdbuf()).str());
    Try(target, corpus.back());
  }
  std::mt19937_64 random(std::random_device{}());
  int64_t runs = 0;
  // The processor's time, so that a busy machine does not cut the run short.
  for (; std::clock() / CLOCKS_PER_SEC < seconds; ++runs) {
    std::string input = corpus[random() % corpus.size()];
    for (uint64_t changes = 1 + (random() % 3); changes > 0; --changes)
      Mutate(input, corpus[random() % corpus.size()], random);
    if (Try(target, input)) corpus.push_back(input);
  }
  std::cout << argv[1] << ": " << runs << " inputs, " << edges << " edges, " << corpus.size() << " kept, no crash\n";
  return 0;
}
