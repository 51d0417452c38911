#include "lib/formats/common/source.h"

#include <algorithm>
#include <filesystem>

#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight {

absl::StatusOr<Source> DescribeSource(const InputFile& file, Source::Format format) {
  Source source;
  source.set_format(format);
  source.set_path(ForceUtf8(file.path()));
  source.set_size_bytes(file.size());
  ASSIGN_OR_RETURN(*source.mutable_checksum(), file.Checksum(file.whole()));
  return source;
}

absl::Status SourceChanged(std::string_view file, std::string_view how) {
  return Error(file, " ", how, " since the program was imported; import it again, or name the original with --source");
}

absl::Status CheckIsSource(const Source& imported, const Source& found, std::string_view file) {
  if (found.checksum() != imported.checksum()) return SourceChanged(file, "has changed");
  const auto changed = [&](const Source::DataFile& data_file, std::string_view how) {
    return SourceChanged(absl::StrCat(Quoted(data_file.path()), ", beside ", file, ","), how);
  };
  // By content, since Paddle's weights are named after a model that may have been renamed with them.
  const auto has = [](const Source& source, const Source::DataFile& data_file) {
    return std::ranges::count(source.data_files(), data_file.checksum(), &Source::DataFile::checksum) > 0;
  };
  for (const Source::DataFile& data_file : found.data_files()) {
    const auto was = std::ranges::find(imported.data_files(), data_file.path(), &Source::DataFile::path);
    if (was == imported.data_files().end()) {
      if (!has(imported, data_file)) return changed(data_file, "has come or changed");
    } else if (was->checksum() != data_file.checksum()) {
      return changed(data_file, data_file.checksum().empty() ? "has gone" : "has changed");
    }
  }
  for (const Source::DataFile& data_file : imported.data_files()) {
    if (!has(found, data_file)) return changed(data_file, "has gone");
  }
  return absl::OkStatus();
}

absl::Status CommitAll(const OutputFiles& files, const InputFile& source, const std::string& output_path) {
  std::error_code error;
  if (std::filesystem::equivalent(source.path(), output_path, error)) {
    for (const std::unique_ptr<OutputFile>& file : files) RETURN_IF_ERROR(file->Sync());
  }
  for (const std::unique_ptr<OutputFile>& file : files) RETURN_IF_ERROR(file->Commit());
  return absl::OkStatus();
}

absl::StatusOr<Lineage> Lineage::Build(const Program& program, const Program& original) {
  Lineage lineage;
  ReadEachBlock(original, [&](const Program& block) {
    for (const Value& value : block.values()) lineage.before_[value.source_index()] = &value;
  });
  absl::Status status;
  ReadEachBlock(program, [&](const Program& block) {
    for (const Value& value : block.values()) {
      const Value* before = lineage.Before(value);
      std::string_view fault;
      if (value.has_source_index() && before == nullptr) {
        fault = "the source has no such source_index";
      } else if (before != nullptr && !lineage.after_.emplace(value.source_index(), &value).second) {
        fault = "another value has its source_index";
      } else if (value.has_data() &&
                 (before == nullptr || value.data().SerializeAsString() != before->data().SerializeAsString())) {
        fault = "its data is not that of a weight of the source";
      }
      if (!fault.empty()) status.Update(Error("value ", Quoted(value.name()), ": ", fault));
    }
  });
  RETURN_IF_ERROR(status);
  return lineage;
}

const Value* Lineage::Before(const Value& value) const {
  const auto found = value.has_source_index() ? before_.find(value.source_index()) : before_.end();
  return found == before_.end() ? nullptr : found->second;
}

const Value* Lineage::After(const Value& original) const {
  const auto found = after_.find(original.source_index());
  return found == after_.end() ? nullptr : found->second;
}

bool SameAttribute(const Attribute& a, const Attribute& b) { return a.SerializeAsString() == b.SerializeAsString(); }

}  // namespace preflight
