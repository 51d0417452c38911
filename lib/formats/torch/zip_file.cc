#include "lib/formats/torch/zip_file.h"

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "lib/base/checksum.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight::torch_format {
namespace {

// What libzip reads an archive from, and writes one to. A pipe cannot be written twice, so for that it is gathered
// here.
class Channel {
 public:
  Channel(InputFile input, OutputFile* output) : input_(std::move(input)), output_(output) { zip_error_init(&error_); }

  const absl::Status& status() const { return status_; }

  static zip_int64_t Call(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    return static_cast<Channel*>(self)->Do(data, static_cast<int64_t>(length), command);
  }

 private:
  int64_t Fail(const absl::Status& status) {
    status_.Update(status);
    zip_error_set(&error_, ZIP_ER_INTERNAL, 0);
    return -1;
  }

  int64_t Seek(int64_t& position, int64_t size, void* data, int64_t length) {
    const int64_t target = zip_source_seek_compute_offset(position, size, data, length, &error_);
    if (target >= 0) position = target;
    return std::min<int64_t>(target, 0);
  }

  int64_t Read(void* data, int64_t length) {
    const absl::StatusOr<std::string> bytes = input_.Read({read_at_, std::min(length, input_.size() - read_at_)});
    if (!bytes.ok()) return Fail(bytes.status());
    std::ranges::copy(*bytes, static_cast<char*>(data));
    read_at_ += std::ssize(*bytes);
    return std::ssize(*bytes);
  }

  int64_t Write(std::string_view bytes) {
    absl::Status status;
    if (output_->direct()) {
      gathered_.replace(write_at_, bytes.size(), bytes);
    } else {
      status = write_at_ == written_ ? output_->Write(bytes) : output_->Overwrite(write_at_, bytes);
    }
    write_at_ += std::ssize(bytes);
    written_ = std::max(written_, write_at_);
    return status.ok() ? std::ssize(bytes) : Fail(status);
  }

  int64_t Do(void* data, int64_t length, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return output_ == nullptr ? ZIP_SOURCE_SUPPORTS_SEEKABLE : ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_READ:
        return Read(data, length);
      case ZIP_SOURCE_SEEK:
        return Seek(read_at_, input_.size(), data, length);
      case ZIP_SOURCE_TELL:
        return read_at_;
      case ZIP_SOURCE_WRITE:
        return Write({static_cast<const char*>(data), static_cast<size_t>(length)});
      case ZIP_SOURCE_SEEK_WRITE:
        return Seek(write_at_, written_, data, length);
      case ZIP_SOURCE_TELL_WRITE:
        return write_at_;
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_, data, length);
      case ZIP_SOURCE_COMMIT_WRITE: {
        const absl::Status status = output_->Write(gathered_);
        return status.ok() ? 0 : Fail(status);
      }
      case ZIP_SOURCE_STAT: {
        auto& stat = *static_cast<zip_stat_t*>(data);
        zip_stat_init(&stat);
        stat.size = input_.size();
        stat.valid = ZIP_STAT_SIZE;
        return sizeof(stat);
      }
      default:
        return 0;
    }
  }

  InputFile input_;
  OutputFile* output_;
  int64_t read_at_ = 0;
  int64_t write_at_ = 0;
  int64_t written_ = 0;
  std::string gathered_;
  zip_error_t error_{};
  absl::Status status_;
};

absl::StatusOr<zip_t*> OpenChannel(Channel& channel, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup finish = [&] { zip_error_fini(&error); };
  zip_source_t* source = zip_source_function_create(Channel::Call, &channel, &error);
  zip_t* archive = source == nullptr ? nullptr : zip_open_from_source(source, flags, &error);
  if (archive != nullptr) return archive;
  zip_source_free(source);
  RETURN_IF_ERROR(channel.status());
  const int code = zip_error_code_zip(&error);
  if (code == ZIP_ER_NOZIP || code == ZIP_ER_TRUNCATED_ZIP) {
    return Error("it starts as a zip archive does, but has no list of entries at its end; is the file cut off?");
  }
  return Error("the zip archive is damaged or cut off: ", zip_error_strerror(&error));
}

}  // namespace

absl::StatusOr<ZipFile> ZipFile::Open(const InputFile& file) {
  auto channel = std::make_shared<Channel>(file, nullptr);
  ASSIGN_OR_RETURN(zip_t* const archive, OpenChannel(*channel, ZIP_RDONLY));
  ZipFile opened;
  opened.archive_.reset(archive, [channel](zip_t* done) { zip_discard(done); });
  for (int64_t position = 0; position < zip_get_num_entries(archive, 0); ++position) {
    zip_stat_t stat;
    if (zip_stat_index(archive, position, ZIP_FL_ENC_RAW, &stat) != 0)
      return Error("the zip archive is damaged: ", zip_strerror(archive));
    const Entry entry = {stat.index, static_cast<int64_t>(stat.size), std::min<uint64_t>(stat.comp_size, file.size())};
    if (entry.size < 0 || !opened.entries_.emplace(stat.name, entry).second) {
      return Error("the zip archive has ", Quoted(stat.name), " twice, or with an impossible size");
    }
  }
  return opened;
}

absl::Status ZipFile::Stream(std::string_view name, absl::FunctionRef<void(std::string_view)> consume) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return Error("the archive has no entry ", Quoted(name));
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive_.get(), entry->second.position, 0), zip_fclose);
  if (file == nullptr) return Error("entry ", Quoted(name), ": ", zip_strerror(archive_.get()));
  constexpr int64_t kPieceBytes = 256 << 10;
  std::string piece(std::min(entry->second.size, kPieceBytes) + 1, '\0');
  for (int64_t total = 0;;) {
    const int64_t count = zip_fread(file.get(), piece.data(), piece.size());
    if (count < 0) return Error("entry ", Quoted(name), " is damaged: ", zip_file_strerror(file.get()));
    if (count == 0) return absl::OkStatus();
    total += count;
    if (total > entry->second.size) return Error("entry ", Quoted(name), " is longer than the archive says");
    consume(std::string_view(piece).substr(0, count));
  }
}

absl::StatusOr<std::string> ZipFile::Read(std::string_view name) const {
  constexpr int64_t kMostBytes = 1 << 30;
  const Entry entry = entries_.contains(name) ? entries_.find(name)->second : Entry();
  if (entry.size > kMostBytes)
    return Error("entry ", Quoted(name), " has ", entry.size, " bytes, and the limit is 1 GiB");
  // A real graph shrinks some 50 times.
  if (entry.size > (16 << 20) && entry.size / 200 > entry.packed_size) {
    return Error("entry ", Quoted(name), " expands to ", entry.size, " bytes, which is over 200 times its size");
  }
  std::string bytes;
  RETURN_IF_ERROR(Stream(name, [&](std::string_view piece) { bytes += piece; }));
  return bytes;
}

absl::StatusOr<std::string> ZipFile::Checksum(std::string_view name) const {
  Hasher hasher;
  RETURN_IF_ERROR(Stream(name, [&](std::string_view piece) { hasher.Add(piece); }));
  return hasher.Checksum();
}

absl::Status ZipFile::Write(const Changes& changes, OutputFile& output) const {
  constexpr uint16_t kFirstOfJanuary1980 = (1 << 5) | 1;
  Channel channel(InputFile::FromBytes("", ""), &output);
  ASSIGN_OR_RETURN(zip_t* const copy, OpenChannel(channel, ZIP_CREATE | ZIP_TRUNCATE));
  absl::Cleanup discard = [&] { zip_discard(copy); };
  const auto failure = [&] {
    return channel.status().ok() ? Error("cannot write the archive: ", zip_strerror(copy)) : channel.status();
  };

  std::vector<const std::string*> in_order(entries_.size());
  for (const auto& [name, entry] : entries_) in_order[entry.position] = &name;
  for (uint64_t position = 0; position < in_order.size(); ++position) {
    const auto change = changes.find(*in_order[position]);
    const std::optional<std::string>* content = change == changes.end() ? nullptr : &change->second;
    if (content != nullptr && !content->has_value()) continue;
    zip_source_t* source = content == nullptr
                               ? zip_source_zip_file(copy, archive_.get(), position, 0, 0, -1, nullptr)
                               : zip_source_buffer(copy, content->value().data(), content->value().size(), 0);
    const int64_t added = source == nullptr ? -1 : zip_file_add(copy, in_order[position]->c_str(), source, 0);
    if (added < 0) zip_source_free(source);
    // PyTorch stores its entries as they are, so that they can be mapped.
    if (added < 0 || zip_set_file_compression(copy, added, ZIP_CM_STORE, 0) != 0 ||
        zip_file_set_dostime(copy, added, 0, kFirstOfJanuary1980, 0) != 0) {
      return failure();
    }
  }
  if (zip_close(copy) != 0) return failure();
  std::move(discard).Cancel();
  return absl::OkStatus();
}

}  // namespace preflight::torch_format
