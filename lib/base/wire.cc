#include "lib/base/wire.h"

#include <algorithm>
#include <array>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "lib/base/status.h"

namespace preflight {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedOutputStream;

constexpr int64_t kLongestHeader = 15;  // A tag and a 64-bit varint.
constexpr int64_t kWindowBytes = 16 << 10;

}  // namespace

absl::StatusOr<std::string_view> WireReader::Bytes(ByteRange range) {
  if (range.offset < window_offset_ || range.end() > window_offset_ + std::ssize(window_)) {
    const int64_t length = std::max(range.length, std::min(kWindowBytes, file_.size() - range.offset));
    ASSIGN_OR_RETURN(window_, file_.Read({range.offset, length}));
    window_offset_ = range.offset;
  }
  return std::string_view(window_).substr(range.offset - window_offset_, range.length);
}

absl::StatusOr<WireField> WireReader::FieldAt(int64_t offset, int64_t end) {
  ASSIGN_OR_RETURN(const std::string_view header, Bytes({offset, std::min(kLongestHeader, end - offset)}));
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(header.data()),
                                                static_cast<int>(header.size()));
  const uint32_t tag = stream.ReadTag();
  const bool delimited = WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
  uint64_t length = 0;
  if (!(delimited ? stream.ReadVarint64(&length) : WireFormatLite::SkipField(&stream, tag))) {
    return Error("byte ", offset, ": no field starts here; the file is damaged or cut off");
  }
  const int64_t start = offset + stream.CurrentPosition();
  if (length > static_cast<uint64_t>(end - start)) {
    return Error("byte ", offset, ": a field of ", length, " bytes starts here, but only ", end - start,
                 " follow; the file is cut off or damaged");
  }
  const ByteRange content = {start, static_cast<int64_t>(length)};
  return WireField{WireFormatLite::GetTagFieldNumber(tag), {offset, content.end() - offset}, content};
}

std::string DelimitedHeader(int64_t number, int64_t length) {
  std::array<uint8_t, kLongestHeader> header{};
  const uint32_t tag = WireFormatLite::MakeTag(static_cast<int>(number), WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  uint8_t* end =
      CodedOutputStream::WriteVarint64ToArray(length, CodedOutputStream::WriteTagToArray(tag, header.data()));
  return {header.data(), end};
}

}  // namespace preflight
