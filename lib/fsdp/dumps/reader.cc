#include "lib/fsdp/dumps/reader.h"

#include <zlib.h>

#include "absl/cleanup/cleanup.h"
#include "lib/base/encoding.h"
#include "lib/base/input_file.h"
#include "lib/base/status.h"
#include "lib/fsdp/dumps/pickle.h"

namespace preflight::fsdp {
namespace {

absl::StatusOr<std::string> Gunzip(std::string& packed) {
  // Real traces shrink 10 to 30 times.
  const size_t most = std::min<size_t>((200 * packed.size()) + (16 << 20), kMaxInMemoryBytes);
  z_stream stream = {.next_in = reinterpret_cast<Bytef*>(packed.data()), .avail_in = static_cast<uInt>(packed.size())};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) return Error("there is no memory to unpack it");
  const absl::Cleanup finish = [&] { inflateEnd(&stream); };
  std::string bytes;
  for (int state = Z_OK; state != Z_STREAM_END;) {
    if (state != Z_OK) return Error("byte ", stream.total_in, ": the gzip stream is damaged or cut off");
    if (stream.total_out >= most) return Error("it expands to over 2 GiB, or to over 200 times its size");
    if (stream.avail_out == 0) bytes.resize(std::min((2 * bytes.size()) + (8 * packed.size()), most));
    stream.next_out = reinterpret_cast<Bytef*>(bytes.data()) + stream.total_out;
    stream.avail_out = bytes.size() - stream.total_out;
    state = inflate(&stream, Z_NO_FLUSH);
  }
  bytes.resize(stream.total_out);
  return bytes;
}

}  // namespace

absl::StatusOr<Dump> DumpReader::Read(std::string bytes) {
  if (bytes.starts_with("\x1F\x8B")) {
    ASSIGN_OR_RETURN(bytes, Gunzip(bytes));
  }
  if (bytes.empty()) return Error("it is empty");
  tree.Clear();
  if (bytes.starts_with('\x80')) {
    ASSIGN_OR_RETURN(const Node root, ReadPickle(bytes, tree));
    return ReadFlightRecord(root, std::ssize(bytes), *this);
  }
  if (!bytes.starts_with('{')) {
    if (!LooksLikeText(std::string_view(bytes).substr(0, 4096)))
      return Error("byte 0: it is neither a pickle nor JSON");
    ASSIGN_OR_RETURN(DecodedText text, DecodeText(std::move(bytes)));
    bytes = std::move(text.utf8);
  }
  ASSIGN_OR_RETURN(const Node root, json.Read(bytes, tree));
  return tree.Find(root, "traceEvents").is_container() ? ReadTrace(root, *this)
                                                       : ReadFlightRecord(root, std::ssize(bytes), *this);
}

}  // namespace preflight::fsdp
