#include "lib/base/checksum.h"

#include <xxhash.h>

#include "absl/strings/str_cat.h"

namespace preflight {

struct Hasher::State {
  XXH3_state_t xxh3;
};

Hasher::Hasher() : state_(std::make_unique<State>()) { XXH3_64bits_reset(&state_->xxh3); }

Hasher::~Hasher() = default;

void Hasher::Add(std::string_view bytes) { XXH3_64bits_update(&state_->xxh3, bytes.data(), bytes.size()); }

std::string Hasher::Hex() const { return absl::StrCat(absl::Hex(XXH3_64bits_digest(&state_->xxh3), absl::kZeroPad16)); }

std::string ChecksumOf(std::string_view bytes) {
  Hasher hasher;
  hasher.Add(bytes);
  return hasher.Checksum();
}

}  // namespace preflight
