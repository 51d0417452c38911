#ifndef LIB_FORMATS_TORCH_ZIP_FILE_H_
#define LIB_FORMATS_TORCH_ZIP_FILE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/base/output_file.h"

struct zip;

namespace preflight::torch_format {

// A zip archive, whose entries are read piece by piece and never unpacked to disk.
class ZipFile {
 public:
  struct Entry {
    uint64_t position = 0;
    int64_t size = 0;
    uint64_t packed_size = 0;
  };

  // For an entry's name: its new content, or nothing if it is to go.
  using Changes = absl::btree_map<std::string, std::optional<std::string>>;

  static absl::StatusOr<ZipFile> Open(const InputFile& file);

  const absl::btree_map<std::string, Entry>& entries() const { return entries_; }

  absl::StatusOr<std::string> Read(std::string_view name) const;
  absl::StatusOr<std::string> Checksum(std::string_view name) const;

  // Writes a copy with the changes. Equal arguments give equal bytes.
  absl::Status Write(const Changes& changes, OutputFile& output) const;

 private:
  absl::Status Stream(std::string_view name, absl::FunctionRef<void(std::string_view)> consume) const;

  std::shared_ptr<zip> archive_;
  absl::btree_map<std::string, Entry> entries_;
};

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_ZIP_FILE_H_
