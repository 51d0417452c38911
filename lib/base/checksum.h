#ifndef LIB_BASE_CHECKSUM_H_
#define LIB_BASE_CHECKSUM_H_

#include <memory>
#include <string>
#include <string_view>

namespace preflight {

// XXH3-64, which is the same on every machine and in every release. It detects change; it does not resist forgery.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  void Add(std::string_view bytes);
  std::string Hex() const;
  // The hash as a Job stores it for files and tensors.
  std::string Checksum() const { return "xxh3:" + Hex(); }

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string ChecksumOf(std::string_view bytes);

}  // namespace preflight

#endif  // LIB_BASE_CHECKSUM_H_
