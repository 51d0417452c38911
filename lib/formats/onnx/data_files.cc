#include "lib/formats/onnx/data_files.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "lib/base/checksum.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/onnx/skeleton.h"
#include "lib/program/edit.h"

namespace preflight::onnx_format {
namespace {

namespace fs = std::filesystem;
using onnx::TensorProto;

// Runtimes map a tensor into memory only if it starts on a page.
constexpr int64_t kPageBytes = 4096;

std::optional<std::string> Entry(const TensorProto& tensor, std::string_view key) {
  std::optional<std::string> value;
  for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == key) value = entry.value();
  }
  return value;
}

void SetEntry(TensorProto& tensor, std::string_view key, std::string_view value) {
  if (!Entry(tensor, key)) tensor.add_external_data()->set_key(key);
  for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
    if (entry.key() == key) entry.set_value(value);
  }
}

absl::StatusOr<int64_t> NumberEntry(const TensorProto& tensor, std::string_view key, int64_t otherwise) {
  const std::optional<std::string> text = Entry(tensor, key);
  int64_t number = otherwise;
  if (!text || (absl::SimpleAtoi(*text, &number) && number >= 0)) return number;
  return Error("its ", key, " is ", Quoted(*text), ", which is not a number of bytes");
}

fs::path Resolved(const fs::path& path) {
  std::error_code error;
  return fs::weakly_canonical(fs::absolute(path, error), error);
}

fs::path FolderOf(const std::string& model_path) { return (fs::path(".") / model_path).parent_path(); }

bool IsInside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

absl::StatusOr<std::optional<InputFile>> OpenBeside(const std::string& model_path, const std::string& location) {
  if (location.empty() || location.find('\0') != std::string::npos || !IsUtf8(location)) {
    return Error("it is external, but its location is not a file name");
  }
  const fs::path path = FolderOf(model_path) / location;
  // A model hub's cache has the model and its data as links into one other folder.
  const bool stays = fs::path(location).is_relative() && IsInside(fs::path(location).lexically_normal(), ".") &&
                     (IsInside(Resolved(path), Resolved(FolderOf(model_path))) ||
                      IsInside(Resolved(path), Resolved(model_path).parent_path()));
  if (!stays) return Error("its data is at ", Quoted(location), ", which is outside the model's folder");
  std::error_code error;
  if (!fs::exists(path, error) && !error) return std::nullopt;
  if (!fs::is_regular_file(path, error)) return Error("its data is at ", Quoted(location), ", which is not a file");
  return InputFile::Open(path);
}

// What one data file of the export holds: ranges of a source file, and where each goes.
struct Layout {
  const InputFile* source = nullptr;
  absl::btree_map<ByteRange, int64_t> offsets;

  absl::Status Stream(absl::FunctionRef<absl::Status(std::string_view)> consume) const {
    int64_t end = 0;
    for (const auto& [range, offset] : offsets) {
      RETURN_IF_ERROR(consume(std::string(offset - end, '\0')));
      RETURN_IF_ERROR(source->Stream(range, consume));
      end = offset + range.length;
    }
    return source->CheckUnchanged();
  }

  absl::StatusOr<std::string> Hash() const {
    Hasher hasher;
    RETURN_IF_ERROR(Stream([&](std::string_view bytes) {
      hasher.Add(bytes);
      return absl::OkStatus();
    }));
    return hasher.Hex();
  }
};

class Carrier {
 public:
  Carrier(const DataFiles& source, const std::string& model_path, Findings& findings)
      : source_(source), model_path_(model_path), findings_(findings) {}

  std::vector<std::unique_ptr<OutputFile>> Take() && { return std::move(written_); }

  absl::Status Carry(const std::string& location, const std::vector<TensorProto*>& tensors) {
    const DataFiles::File& file = source_.files().at(location);
    if (!file.content) {
      findings_.Warning("missing-weights", Quoted(location),
                        " is not beside the source, so the model is written without it");
      return absl::OkStatus();
    }
    if (!HasFolder()) return Error("a model with external data has to be written to a file");
    std::error_code error;
    if (fs::equivalent(file.content->path(), FolderOf(model_path_) / location, error)) return absl::OkStatus();

    Layout layout = {.source = &*file.content};
    if (std::ssize(tensors) == file.tensors) {
      layout.offsets[file.content->whole()] = 0;
    } else {
      RETURN_IF_ERROR(Pack(tensors, layout));
    }
    ASSIGN_OR_RETURN(const std::string new_location, Place(location, layout));
    for (TensorProto* tensor : tensors) SetEntry(*tensor, "location", new_location);
    return absl::OkStatus();
  }

 private:
  bool HasFolder() const {
    std::error_code error;
    return model_path_ != "-" && !model_path_.starts_with("/dev/std") && !fs::is_other(fs::status(model_path_, error));
  }

  // Leaves out the tensors that a cut has dropped.
  absl::Status Pack(const std::vector<TensorProto*>& tensors, Layout& layout) const {
    std::vector<ByteRange> ranges;
    for (const TensorProto* tensor : tensors) {
      ASSIGN_OR_RETURN(const DataFiles::Place place, source_.Find(*tensor));
      layout.offsets[ranges.emplace_back(place.range)] = 0;
    }
    int64_t end = 0;
    for (auto& [range, offset] : layout.offsets) {
      const int64_t alignment = range.length < kPageBytes ? 16 : kPageBytes;
      offset = (end + alignment - 1) / alignment * alignment;
      end = offset + range.length;
    }
    for (size_t i = 0; i < tensors.size(); ++i) {
      SetEntry(*tensors[i], "offset", absl::StrCat(layout.offsets[ranges[i]]));
      SetEntry(*tensors[i], "length", absl::StrCat(ranges[i].length));
      // ONNX's optional checksum is that of the whole file.
      EraseIf(*tensors[i]->mutable_external_data(), [](const auto& entry) { return entry.key() == "checksum"; });
    }
    return absl::OkStatus();
  }

  // Writes the file, or finds it already there. Returns its location.
  absl::StatusOr<std::string> Place(const std::string& location, const Layout& layout) {
    if (IsFree(location)) return Write(location, layout);
    ASSIGN_OR_RETURN(const std::string hash, layout.Hash());
    if (Holds(location, hash)) return location;
    std::string other = absl::StrCat(location, ".", hash);
    findings_.Note("weights-renamed", "another file is called ", Quoted(location), ", so the weights are in ",
                   Quoted(other));
    if (Holds(other, hash)) return other;
    if (!IsFree(other)) return Error("cannot write the weights: ", Quoted(other), " is in the way");
    return Write(other, layout);
  }

  bool IsFree(const std::string& location) const {
    const fs::path path = FolderOf(model_path_) / location;
    std::error_code error;
    return !fs::exists(fs::symlink_status(path, error)) && Resolved(path) != Resolved(model_path_);
  }

  bool Holds(const std::string& location, const std::string& hash) const {
    const absl::StatusOr<std::optional<InputFile>> file = OpenBeside(model_path_, location);
    if (!file.ok() || !file->has_value() || Resolved((*file)->path()) == Resolved(model_path_)) return false;
    return (*file)->Checksum((*file)->whole()).value_or("").ends_with(hash);
  }

  absl::StatusOr<std::string> Write(const std::string& location, const Layout& layout) {
    const fs::path path = FolderOf(model_path_) / location;
    if (!IsInside(Resolved(path), Resolved(FolderOf(model_path_)))) {
      return Error("cannot write the weights: a link takes ", Quoted(location), " out of the model's folder");
    }
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, OutputFile::Create(path));
    RETURN_IF_ERROR(layout.Stream([&](std::string_view bytes) { return file->Write(bytes); }));
    written_.push_back(std::move(file));
    return location;
  }

  const DataFiles& source_;
  const std::string& model_path_;
  Findings& findings_;
  std::vector<std::unique_ptr<OutputFile>> written_;
};

absl::btree_map<std::string, std::vector<TensorProto*>> ExternalTensors(onnx::ModelProto& model) {
  absl::btree_map<std::string, std::vector<TensorProto*>> by_location;
  ForEachTensor(model, [&](TensorProto& tensor, onnx::SparseTensorProto* /*sparse*/) {
    if (IsExternal(tensor)) by_location[Entry(tensor, "location").value_or("")].push_back(&tensor);
  });
  return by_location;
}

}  // namespace

bool IsExternal(const TensorProto& tensor) { return tensor.data_location() == TensorProto::EXTERNAL; }

absl::StatusOr<DataFiles> DataFiles::Open(onnx::ModelProto& model, const std::string& model_path) {
  DataFiles data;
  for (const auto& [location, tensors] : ExternalTensors(model)) {
    File& file = data.files_[location];
    file.tensors = std::ssize(tensors);
    ASSIGN_OR_RETURN(file.content, At("tensor " + Quoted(tensors[0]->name()), OpenBeside(model_path, location)));
  }
  return data;
}

absl::StatusOr<DataFiles::Place> DataFiles::Find(const TensorProto& tensor) const {
  Place place = {.location = Entry(tensor, "location").value_or("")};
  const std::optional<InputFile>& content = files_.at(place.location).content;
  if (!content) return place;
  place.file = &*content;
  ASSIGN_OR_RETURN(place.range.offset, NumberEntry(tensor, "offset", 0));
  ASSIGN_OR_RETURN(place.range.length, NumberEntry(tensor, "length", 0));
  // ONNX's loader reads to the end of the file when the length is absent or zero.
  const bool is_empty = std::ranges::count(tensor.dims(), 0) > 0;
  if (place.range.length == 0 && !is_empty) place.range.length = content->size() - place.range.offset;
  if (place.range.offset <= content->size() && place.range.length <= content->size() - place.range.offset) return place;
  return Error("its data lies past the end of ", Quoted(place.location), ", which has ",
               Count(content->size(), "byte"));
}

absl::StatusOr<std::vector<std::unique_ptr<OutputFile>>> CarryDataFiles(const DataFiles& source,
                                                                        onnx::ModelProto& model,
                                                                        const std::string& model_path,
                                                                        Findings& findings) {
  if (source.files().empty()) return std::vector<std::unique_ptr<OutputFile>>();
  for (const auto& [location, file] : source.files()) {
    std::error_code error;
    if (file.content && fs::equivalent(file.content->path(), model_path, error)) {
      return Error(model_path, " holds the source's weights, and would be overwritten");
    }
  }
  Carrier carrier(source, model_path, findings);
  for (const auto& [location, tensors] : ExternalTensors(model)) RETURN_IF_ERROR(carrier.Carry(location, tensors));
  return std::move(carrier).Take();
}

}  // namespace preflight::onnx_format
