#ifndef LIB_BASE_OUTPUT_FILE_H_
#define LIB_BASE_OUTPUT_FILE_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"

namespace preflight {

// A file that appears whole at Commit, or not at all. Standard output ("-"), pipes and devices are written directly,
// and a reader that has gone away is no error.
class OutputFile {
 public:
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // What is written is seen at once, and cannot be taken back.
  bool direct() const { return target_.empty(); }

  absl::Status Write(std::string_view bytes);
  // Replaces bytes that have been written. Not for a direct file.
  absl::Status Overwrite(int64_t offset, std::string_view bytes);
  absl::Status Copy(const InputFile& file, ByteRange range);
  // Waits until the disk has the bytes: worth its time before replacing what cannot be made again.
  absl::Status Sync();
  absl::Status Commit();

 private:
  explicit OutputFile(std::string name) : name_(std::move(name)) {}
  absl::Status OpenBesideTarget();
  absl::Status Failure() const;

  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;  // Empty while the new file has no name.
  int descriptor_ = -1;
};

absl::Status WriteFile(const std::string& path, std::string_view bytes);

}  // namespace preflight

#endif  // LIB_BASE_OUTPUT_FILE_H_
