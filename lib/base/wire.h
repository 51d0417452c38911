#ifndef LIB_BASE_WIRE_H_
#define LIB_BASE_WIRE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"

namespace preflight {

// One field of a message in protobuf's binary encoding.
struct WireField {
  int number = 0;
  ByteRange whole;    // With its tag.
  ByteRange content;  // Empty unless the field is length-delimited.
};

// Finds the fields of an encoded message without reading their content.
class WireReader {
 public:
  explicit WireReader(const InputFile& file) : file_(file) {}

  // The field that starts at `offset`, in a message that ends at `end`. A failure names the byte.
  absl::StatusOr<WireField> FieldAt(int64_t offset, int64_t end);
  // Good until the next call.
  absl::StatusOr<std::string_view> Bytes(ByteRange range);

 private:
  const InputFile& file_;
  std::string window_;
  int64_t window_offset_ = 0;
};

// The tag and the length that go in front of a length-delimited field's content.
std::string DelimitedHeader(int64_t number, int64_t length);

}  // namespace preflight

#endif  // LIB_BASE_WIRE_H_
