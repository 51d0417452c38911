#include <algorithm>
#include <filesystem>

#include "lib/base/checked.h"
#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/paddle/tensor_file.h"
#include "lib/formats/paddle/weights.h"
#include "lib/program/value.h"

namespace preflight::paddle_format {
namespace {

namespace fs = std::filesystem;

bool MayHaveElements(const Value& value, int64_t elements) {
  const std::optional<std::vector<int64_t>> dims = DimsOfShape(value.shape());
  if (!dims || dims->empty() || std::ranges::count(*dims, -1) > 0) return true;
  std::optional<int64_t> declared = 1;
  for (const int64_t dim : *dims) declared = CheckedMultiply(declared, dim);
  return declared == elements;
}

}  // namespace

bool IsStoredTensor(const Value& value) { return std::ranges::count(value.containers(), Value::OPAQUE) == 0; }

bool IsFileName(std::string_view name) {
  return name != "." && name != ".." && name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

class Weights::Finder {
 public:
  Finder(Program& program, Weights& weights, Findings& findings)
      : program_(program), weights_(weights), findings_(findings), model_(weights.model_.path()) {
    ForEachBlock(program, [&](Program& block) {
      for (Value& value : *block.mutable_values()) {
        if (IsPersistent(value) && IsStoredTensor(value)) values_[value.name()].push_back(&value);
      }
    });
    for (const auto& [name, values] : values_) weights.names_.push_back(name);
  }

  absl::Status Find() {
    if (model_ == "-" || values_.empty()) return absl::OkStatus();
    const std::string stem = StemOf(model_.string());
    RETURN_IF_ERROR(Try(Layout::kCombined, stem + ".pdiparams", ".pdiparams"));
    // Where the model has a folder to itself, the names are fixed.
    if (stem == "__model__" || stem == "model") {
      for (const char* name : {"__params__", "params"}) {
        if (weights_.files_.empty()) RETURN_IF_ERROR(Try(Layout::kCombined, name, ""));
      }
    }
    for (const char* suffix : {".pdparams", ".pdopt", ".pdiparams.info"}) {
      RETURN_IF_ERROR(Try(Layout::kPickled, stem + suffix, suffix));
    }
    if (!weights_.files_.empty()) return absl::OkStatus();
    for (const std::string& name : weights_.names_) {
      if (IsFileName(name) && name != model_.filename()) RETURN_IF_ERROR(Try(Layout::kSingle, name, ""));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Try(Layout layout, const std::string& name, const std::string& suffix) {
    const fs::path path = model_.parent_path() / name;
    if (std::error_code error; !fs::is_regular_file(path, error)) return absl::OkStatus();
    ASSIGN_OR_RETURN(InputFile content, InputFile::Open(path.string()));
    File file = {layout, name, suffix, std::move(content)};
    ASSIGN_OR_RETURN(const bool belongs, At("its weights in " + path.string(),
                                            layout == Layout::kPickled ? ReadPickle(file) : ReadTensors(file)));
    if (!belongs) return absl::OkStatus();
    Source::DataFile& described = *program_.mutable_source()->add_data_files();
    described.set_path(ForceUtf8(name));
    described.set_size_bytes(file.content.size());
    ASSIGN_OR_RETURN(*described.mutable_checksum(), file.content.Checksum(file.content.whole()));
    weights_.files_.push_back(std::move(file));
    return absl::OkStatus();
  }

  absl::Status SetChecksum(const std::string& name, const InputFile& file, ByteRange content) {
    const std::vector<Value*>& values = values_.at(name);
    if (values[0]->has_data()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string checksum, file.Checksum(content));
    for (Value* value : values) value->mutable_data()->set_checksum(checksum);
    return absl::OkStatus();
  }

  // Empty if the tensors can be those of the names.
  std::string Mismatch(const std::vector<StoredTensor>& tensors, const std::vector<std::string>& names) const {
    if (tensors.size() != names.size()) {
      return absl::StrCat("it has ", Count(std::ssize(tensors), "tensor"), ", and should have ", names.size());
    }
    for (size_t i = 0; i < names.size(); ++i) {
      const Value& value = *values_.at(names[i])[0];
      if (MayHaveElements(value, tensors[i].elements)) continue;
      return absl::StrCat(Quoted(names[i]), " is ", TypeText(value), ", and the tensor in its place has ",
                          Count(tensors[i].elements, "element"));
    }
    return "";
  }

  absl::StatusOr<bool> ReadTensors(File& file) {
    ASSIGN_OR_RETURN(const std::vector<StoredTensor> tensors, ListTensors(file.content));
    const std::vector<std::string> names = file.layout == Layout::kSingle ? std::vector{file.name} : weights_.names_;
    if (const std::string mismatch = Mismatch(tensors, names); !mismatch.empty()) {
      findings_.Warning("weights-mismatch", file.content.name(), " does not fit the program: ", mismatch);
      return true;
    }
    for (size_t i = 0; i < names.size(); ++i) {
      file.tensors[names[i]] = tensors[i].whole;
      RETURN_IF_ERROR(SetChecksum(names[i], file.content, tensors[i].content));
    }
    return true;
  }

  // False for the state of a dynamic-graph layer, whose keys are not the names of variables.
  absl::StatusOr<bool> ReadPickle(File& file) {
    ASSIGN_OR_RETURN(file.dict, PickledDict::Scan(file.content));
    bool belongs = file.dict.entries().empty();
    for (const PickledDict::Entry& entry : file.dict.entries()) {
      belongs |= values_.contains(entry.key) || entry.key == kSplitTensorsKey;
      if (!values_.contains(entry.key) || file.suffix == ".pdiparams.info") continue;
      RETURN_IF_ERROR(SetChecksum(entry.key, file.content, entry.content));
    }
    return belongs;
  }

  Program& program_;
  Weights& weights_;
  Findings& findings_;
  const fs::path model_;
  absl::btree_map<std::string, std::vector<Value*>> values_;
};

std::string StemOf(const std::string& model_path) {
  const fs::path path(model_path);
  return (path.extension() == ".pdmodel" || path.extension() == ".json" ? path.stem() : path.filename()).string();
}

absl::StatusOr<Weights> Weights::Attach(const InputFile& model, Program& program, Findings& findings) {
  Weights weights;
  weights.model_ = model;
  RETURN_IF_ERROR(Finder(program, weights, findings).Find());
  return weights;
}

}  // namespace preflight::paddle_format
