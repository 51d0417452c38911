#ifndef LIB_BASE_ENCODING_H_
#define LIB_BASE_ENCODING_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"

namespace preflight {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool IsUtf8(std::string_view bytes);

// With U+FFFD for each byte that is not UTF-8, which protobuf allows in no string field.
std::string ForceUtf8(std::string_view bytes);

// Whether the first bytes of a file are text in an encoding that DecodeText reads.
bool LooksLikeText(std::string_view head);

struct DecodedText {
  std::string utf8;      // Without a byte-order mark.
  bool guessed = false;  // The bytes were not Unicode, and were read as Windows-1252, which Excel writes.
};

// Reads UTF-8, UTF-16 and UTF-32 as editors, PowerShell and spreadsheets save them. Lines that end in a lone carriage
// return get a newline instead; CRLF is left alone.
absl::StatusOr<DecodedText> DecodeText(std::string bytes);

// The whole file, decoded. A failure does not name the file.
absl::StatusOr<DecodedText> ReadText(const InputFile& file);

}  // namespace preflight

#endif  // LIB_BASE_ENCODING_H_
