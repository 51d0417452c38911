#include "lib/formats/torch/archive.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight::torch_format {
namespace {

constexpr std::string_view kSaveAgain = "; load it and save it again with torch 2.9 or later";

absl::Status ExplainForeign(const ZipFile& zip) {
  const auto has = [&](std::string_view end) {
    return std::ranges::any_of(zip.entries(), [&](const auto& entry) { return entry.first.ends_with(end); });
  };
  if (has("serialized_exported_program.json"))
    return Error("it is a .pt2 of torch 2.7 or earlier, whose weights are a pickle", kSaveAgain);
  if (has("constants.pkl"))
    return Error("it is a zip archive of TorchScript, which is not read; use torch.export.save");
  if (has("data.pkl"))
    return Error("it is a zip archive from torch.save, which has weights but no program; use torch.export.save");
  return Error("it is a zip archive, but not a .pt2 from torch.export.save: it has no archive_format");
}

// With the slash, or empty.
absl::StatusOr<std::string> FindTopFolder(const ZipFile& zip) {
  for (const auto& [name, entry] : zip.entries()) {
    const size_t start = name.find('/') + 1;
    if (std::string_view(name).substr(start) == "archive_format") return name.substr(0, start);
  }
  return ExplainForeign(zip);
}

absl::Status Expect(const ZipFile& zip, const std::string& top, std::string_view name, std::string_view wanted) {
  ASSIGN_OR_RETURN(const std::string found, zip.Read(absl::StrCat(top, name)));
  if (absl::StripAsciiWhitespace(found) == wanted) return absl::OkStatus();
  constexpr size_t kMostShown = 20;
  return Error("its ", name, " is ", Quoted(found.substr(0, kMostShown)), ", and this release reads only ",
               Quoted(wanted));
}

absl::Status CheckSchema(const Json& model, const std::string& file, Findings& findings) {
  constexpr int64_t kMajor = 8;
  constexpr int64_t kNewestMinor = 20;
  const Json& version = model["schema_version"];
  const std::string text = Printable(absl::StrCat(version["major"].Print(), ".", version["minor"].Print()));
  if (version["major"].AsInt() != kMajor) {
    return Error("it has the schema version ", text, ", and this release reads major version ", kMajor);
  }
  if (version["minor"].AsInt() > kNewestMinor) {
    findings.Warning("newer-version", file, " has the schema version ", text, ", and the newest that is known is ",
                     kMajor, ".", kNewestMinor, "; what is new in it is kept, but not understood");
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> ReadJson(const ZipFile& zip, const std::string& name) {
  ASSIGN_OR_RETURN(std::string text, zip.Read(name));
  return At("entry " + Quoted(name), Json::Parse(std::move(text)));
}

}  // namespace

absl::StatusOr<Archive> Archive::Open(const InputFile& file, Findings& findings) {
  Archive archive;
  ASSIGN_OR_RETURN(archive.zip, ZipFile::Open(file));
  const ZipFile& zip = archive.zip;
  ASSIGN_OR_RETURN(const std::string top, FindTopFolder(zip));
  RETURN_IF_ERROR(Expect(zip, top, "archive_format", "pt2"));
  RETURN_IF_ERROR(Expect(zip, top, "archive_version", "0"));

  std::vector<std::string> models;
  for (const auto& [entry_name, entry] : zip.entries()) {
    std::string_view name = entry_name;
    if (absl::ConsumePrefix(&name, top + "models/") && absl::ConsumeSuffix(&name, ".json")) models.emplace_back(name);
    archive.has_other_models |= entry_name.starts_with(top + "data/aotinductor/");
  }
  if (models.empty()) return Error("the archive has no exported program in models/; compiled code is not read");
  const std::string name = std::ranges::count(models, "model") > 0 ? "model" : models[0];
  archive.has_other_models |= models.size() > 1;
  if (archive.has_other_models) {
    findings.Warning("other-models", file.name(), " holds more than the program ", Quoted(name),
                     "; the rest is neither read nor changed");
  }
  archive.model_entry = absl::StrCat(top, "models/", name, ".json");
  archive.samples_entry = absl::StrCat(top, "data/sample_inputs/", name, ".pt");
  ASSIGN_OR_RETURN(archive.model, ReadJson(zip, archive.model_entry));
  RETURN_IF_ERROR(CheckSchema(archive.model, file.name(), findings));

  for (size_t i = 0; i < archive.stores.size(); ++i) {
    const std::string_view kind = i == 0 ? "weights" : "constants";
    Store& store = archive.stores[i];
    store.folder = absl::StrCat(top, "data/", kind, "/");
    store.config_entry = absl::StrCat(store.folder, name, "_", kind, "_config.json");
    if (zip.entries().contains(absl::StrCat(store.folder, name, ".pt")))
      return Error("its ", kind, " are a pickle, as torch 2.8 wrote them", kSaveAgain);
    ASSIGN_OR_RETURN(store.config, ReadJson(zip, store.config_entry));
  }
  return archive;
}

}  // namespace preflight::torch_format
