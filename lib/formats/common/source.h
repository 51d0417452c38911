#ifndef LIB_FORMATS_COMMON_SOURCE_H_
#define LIB_FORMATS_COMMON_SOURCE_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/base/output_file.h"
#include "lib/program/index.h"
#include "proto/program.pb.h"

namespace preflight {

// What every exporter needs to go back from a Job to the file that it came from.

using OutputFiles = std::vector<std::unique_ptr<OutputFile>>;

absl::StatusOr<Source> DescribeSource(const InputFile& file, Source::Format format);

absl::Status SourceChanged(std::string_view file, std::string_view how);

// Fails unless what is `found` in `file` and beside it is what was `imported`.
absl::Status CheckIsSource(const Source& imported, const Source& found, std::string_view file);

// Makes the files appear, in order.
absl::Status CommitAll(const OutputFiles& files, const InputFile& source, const std::string& output_path);

// Pairs the values of a program with those of its source, where `source_index` counts through all blocks.
class Lineage {
 public:
  // Fails on a `source_index` that the source does not have, and on weights whose data has been edited.
  static absl::StatusOr<Lineage> Build(const Program& program, const Program& original);

  // Null for a value that was added.
  const Value* Before(const Value& value) const;
  // Null for a value that is gone.
  const Value* After(const Value& original) const;

 private:
  absl::flat_hash_map<int, const Value*> before_;
  absl::flat_hash_map<int, const Value*> after_;
};

bool SameAttribute(const Attribute& a, const Attribute& b);

// Blocks nest no deeper than this, so that a Job stays within what Protobuf parses.
inline constexpr int kMaxBlockDepth = 40;

}  // namespace preflight

#endif  // LIB_FORMATS_COMMON_SOURCE_H_
