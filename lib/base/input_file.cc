#include "lib/base/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "lib/base/checksum.h"
#include "lib/base/status.h"

namespace preflight {
namespace {

constexpr int64_t kChunkBytes = 256 << 10;

int64_t ModifiedNs(const struct stat& status) {
  return (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec;
}

absl::StatusOr<std::string> Drain(int descriptor) {
  std::string bytes;
  std::string chunk(kChunkBytes, '\0');
  while (true) {
    const ssize_t count = read(descriptor, chunk.data(), chunk.size());
    if (count == 0) return bytes;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Error("cannot read: ", std::strerror(errno));
    if (bytes.size() + count > kMaxInMemoryBytes) {
      return Error("more than 2 GiB came through a pipe; give a model that large as a file");
    }
    bytes.append(chunk.data(), count);
  }
}

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  InputFile file;
  file.path_ = path;
  const int descriptor = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return Error(file.name(), ": cannot open: ", std::strerror(errno));
  file.descriptor_ = std::shared_ptr<const int>(new int(descriptor), [](const int* open_descriptor) {
    close(*open_descriptor);
    delete open_descriptor;
  });

  struct stat status{};
  if (fstat(descriptor, &status) != 0) return Error(file.name(), ": cannot read: ", std::strerror(errno));
  if (S_ISDIR(status.st_mode)) return Error(file.name(), ": is a folder, not a file");
  if (S_ISREG(status.st_mode) && lseek(descriptor, 0, SEEK_CUR) == 0) {
    file.size_ = status.st_size;
    file.modified_ns_ = ModifiedNs(status);
    return file;
  }
  ASSIGN_OR_RETURN(std::string bytes, At(file.name(), Drain(descriptor)));
  return FromBytes(path, std::move(bytes));
}

InputFile InputFile::FromBytes(std::string path, std::string bytes) {
  InputFile file;
  file.path_ = std::move(path);
  file.size_ = std::ssize(bytes);
  file.bytes_ = std::make_shared<const std::string>(std::move(bytes));
  return file;
}

absl::Status InputFile::CheckRange(ByteRange range) const {
  if (range.offset >= 0 && range.length >= 0 && range.length <= size_ - range.offset) return absl::OkStatus();
  return Error(name(), " has ", size_, " bytes, too few to hold ", range.length, " at byte ", range.offset);
}

absl::Status InputFile::ReadInto(ByteRange range, char* destination) const {
  if (bytes_) {
    bytes_->copy(destination, range.length, range.offset);
    return absl::OkStatus();
  }
  for (int64_t done = 0; done < range.length;) {
    const ssize_t count = pread(*descriptor_, destination + done, range.length - done, range.offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Error("cannot read ", name(), ": ", std::strerror(errno));
    if (count == 0) return Error(name(), " got shorter while it was being read");
    done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::Read(ByteRange range) const {
  RETURN_IF_ERROR(CheckRange(range));
  if (range.length > kMaxInMemoryBytes) return Error(range.length, " bytes are over the limit of 2 GiB");
  std::string bytes(range.length, '\0');
  RETURN_IF_ERROR(ReadInto(range, bytes.data()));
  return bytes;
}

absl::Status InputFile::Stream(ByteRange range, absl::FunctionRef<absl::Status(std::string_view)> consume) const {
  RETURN_IF_ERROR(CheckRange(range));
  const auto chunk = std::make_unique_for_overwrite<char[]>(std::min(range.length, kChunkBytes));
  for (int64_t offset = range.offset; offset < range.end(); offset += kChunkBytes) {
    const int64_t length = std::min(range.end() - offset, kChunkBytes);
    RETURN_IF_ERROR(ReadInto({offset, length}, chunk.get()));
    RETURN_IF_ERROR(consume(std::string_view(chunk.get(), length)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::Checksum(ByteRange range) const {
  Hasher hasher;
  RETURN_IF_ERROR(Stream(range, [&](std::string_view chunk) {
    hasher.Add(chunk);
    return absl::OkStatus();
  }));
  return hasher.Checksum();
}

absl::Status InputFile::CheckUnchanged() const {
  if (bytes_) return absl::OkStatus();
  struct stat status{};
  if (fstat(*descriptor_, &status) == 0 && status.st_size == size_ && ModifiedNs(status) == modified_ns_) {
    return absl::OkStatus();
  }
  return Error(name(), " changed while it was being read");
}

}  // namespace preflight
