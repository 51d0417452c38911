#ifndef LIB_FORMATS_PADDLE_BYTE_CURSOR_H_
#define LIB_FORMATS_PADDLE_BYTE_CURSOR_H_

#include <cstdint>
#include <cstring>
#include <string>

#include "lib/base/input_file.h"
#include "lib/base/status.h"

namespace preflight::paddle_format {

// Walks through a file, and reads only what it is asked for.
class ByteCursor {
 public:
  explicit ByteCursor(const InputFile& file) : file_(file) {}

  int64_t offset() const { return offset_; }
  bool done() const { return offset_ == file_.size(); }

  absl::StatusOr<ByteRange> Skip(uint64_t length) {
    if (length > static_cast<uint64_t>(file_.size() - offset_)) {
      return Error("byte ", offset_, ": ", length, " more bytes should follow; is the file cut off?");
    }
    const ByteRange range = {offset_, static_cast<int64_t>(length)};
    offset_ = range.end();
    return range;
  }

  absl::StatusOr<std::string> Read(uint64_t length) {
    ASSIGN_OR_RETURN(const ByteRange range, Skip(length));
    return file_.Read(range);
  }

  // Little-endian, of up to 8 bytes.
  absl::StatusOr<uint64_t> ReadNumber(int width) {
    ASSIGN_OR_RETURN(const std::string bytes, Read(width));
    uint64_t number = 0;
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

 private:
  const InputFile& file_;
  int64_t offset_ = 0;
};

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_BYTE_CURSOR_H_
