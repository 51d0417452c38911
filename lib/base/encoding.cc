#include "lib/base/encoding.h"

#include <iconv.h>
#include <utf8_validity.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "lib/base/status.h"

namespace preflight {
namespace {

using std::string_view_literals::operator""sv;

constexpr char kDosEndOfFile = '\x1A';
constexpr char kEscape = '\x1B';

bool IsTextByte(char byte) {
  return !absl::ascii_iscntrl(byte) || absl::ascii_isspace(byte) || byte == kDosEndOfFile || byte == kEscape;
}

// The encoding's name, or null if the text has one byte for each ASCII character.
const char* WideEncoding(std::string_view head) {
  if (head.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (head.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (head.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (head.starts_with("\xFE\xFF")) return "UTF-16BE";
  if (head.size() < 4) return nullptr;
  if (head[1] == 0 && head[3] == 0 && IsTextByte(head[0]) && IsTextByte(head[2])) return "UTF-16LE";
  if (head[0] == 0 && head[2] == 0 && IsTextByte(head[1]) && IsTextByte(head[3])) return "UTF-16BE";
  return nullptr;
}

absl::StatusOr<std::string> ToUtf8(std::string& bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return Error("this system cannot read ", encoding, "; save as UTF-8");
  const absl::Cleanup closer = [converter] { iconv_close(converter); };
  std::string utf8(bytes.size() * 3, '\0');
  char* from = bytes.data();
  char* to = utf8.data();
  size_t from_left = bytes.size();
  size_t to_left = utf8.size();
  if (iconv(converter, &from, &from_left, &to, &to_left) == static_cast<size_t>(-1)) {
    return Error("byte ", bytes.size() - from_left, ": not valid ", encoding, " text; save the file as UTF-8");
  }
  utf8.resize(utf8.size() - to_left);
  return utf8;
}

}  // namespace

bool IsUtf8(std::string_view bytes) { return utf8_range::IsStructurallyValid(bytes); }

std::string ForceUtf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = utf8_range::SpanStructurallyValid(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += "\uFFFD";
    bytes.remove_prefix(valid + 1);
  }
}

bool LooksLikeText(std::string_view head) {
  return WideEncoding(head) != nullptr || std::ranges::all_of(head, IsTextByte);
}

absl::StatusOr<DecodedText> DecodeText(std::string bytes) {
  DecodedText text;
  if (const char* encoding = WideEncoding(bytes)) {
    ASSIGN_OR_RETURN(text.utf8, ToUtf8(bytes, encoding));
  } else if (IsUtf8(bytes)) {
    text.utf8 = std::move(bytes);
  } else if (bytes.starts_with(kByteOrderMark)) {
    return Error("byte ", utf8_range::SpanStructurallyValid(bytes), ": not valid UTF-8 text");
  } else {
    ASSIGN_OR_RETURN(text.utf8, ToUtf8(bytes, "WINDOWS-1252"));
    text.guessed = true;
  }
  if (text.utf8.starts_with(kByteOrderMark)) text.utf8.erase(0, kByteOrderMark.size());
  if (text.utf8.ends_with(kDosEndOfFile)) text.utf8.pop_back();
  for (size_t at = text.utf8.find('\r'); at != std::string::npos; at = text.utf8.find('\r', at + 1)) {
    if (text.utf8[at + 1] != '\n') text.utf8[at] = '\n';
  }
  return text;
}

absl::StatusOr<DecodedText> ReadText(const InputFile& file) {
  ASSIGN_OR_RETURN(std::string bytes, file.Read(file.whole()));
  return DecodeText(std::move(bytes));
}

}  // namespace preflight
