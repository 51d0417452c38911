#include "lib/cli/inputs.h"

#include <algorithm>
#include <array>

#include "lib/base/encoding.h"
#include "lib/base/status.h"
#include "lib/formats/formats.h"
#include "lib/job/binary_format.h"
#include "lib/job/json_format.h"
#include "lib/job/merge.h"
#include "lib/job/results.h"
#include "lib/job/text_format.h"
#include "lib/job/validate.h"
#include "lib/program/validate.h"
#include "re2/re2.h"

namespace preflight {
namespace {

constexpr int64_t kHeadBytes = 4096;
constexpr std::string_view kImporter = "prog-import";

// Files that people give by mistake, by how they start.
constexpr std::string_view kPickle = "a Python pickle, which is never read";
constexpr auto kForeignFiles = std::to_array<std::pair<std::string_view, std::string_view>>({
    {std::string_view("\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 16),
     "no program, and starts as a file of Paddle's weights does; give the .pdmodel or .json beside that"},
    {"\x1F\x8B", "compressed with gzip; unpack it first"},
    {"\x80\x02", kPickle},
    {"\x80\x03", kPickle},
    {"\x80\x04", kPickle},
    {"\x80\x05", kPickle},
    {"(dp", kPickle},
    {"GGUF", "a GGUF model, which this release does not read"},
    {"\x89HDF", "an HDF5 file, which this release does not read"},
    {"version https://git-lfs", "a Git LFS pointer, and not the file itself; run git lfs pull"},
});

Source::Format ModelFormat(std::string_view input_format, std::string_view head) {
  if (input_format == "onnx") return Source::ONNX;
  if (input_format == "paddle") return Source::PADDLE_PROGRAM_DESC;
  if (input_format == "pir") return Source::PADDLE_PIR;
  if (input_format == "pt2") return Source::PT2;
  return input_format == "auto" ? DetectFormat(head) : Source::FORMAT_UNSPECIFIED;
}

// What is left of `text` after the blank lines and comments at its start.
std::string_view AfterComments(std::string_view text) {
  static constexpr LazyRE2 kComments = {R"((?:[\s\x{FEFF}]|#[^\n]*)*)"};
  RE2::Consume(&text, *kComments);
  return text;
}

class Loader {
 public:
  Loader(const InputOptions& options, Job& job) : options_(options), job_(job) {}

  std::vector<Finding> TakeNews() {
    for (const Finding& finding : own_.all()) news_.emplace_back(finding).set_tool(options_.tool);
    return std::move(news_);
  }

  bool read_csv() const { return read_csv_; }

  absl::Status Load(const InputFile& file) {
    ASSIGN_OR_RETURN(const std::string head, file.Read({0, std::min(file.size(), kHeadBytes)}));
    if (head.empty()) return Empty(file);
    const std::string& format = options_.format;
    if (format == "binary" || (format == "auto" && head.starts_with(kBinaryMarker))) return ParseBinaryJob(file, job_);
    if (const Source::Format model = ModelFormat(format, head); model != Source::FORMAT_UNSPECIFIED)
      return LoadModel(file, model);
    for (const auto& [start, what] : kForeignFiles) {
      if (head.starts_with(start)) return Error("it is ", what);
    }
    if (format != "auto" || LooksLikeText(head)) return LoadText(file);
    // A model without an IR version fails the checker, but is a model all the same.
    if (LoadModel(file, Source::ONNX).ok()) return absl::OkStatus();
    return Error(
        "byte 0: it is not text, not an ONNX model, a Paddle program or a .pt2, and has no marker of a binary Job; "
        "if it is one of them, say which with --input_format");
  }

 private:
  static absl::Status Empty(const InputFile& file) {
    return Error("it is empty", file.path() == "-" ? "; did the command before this one fail?" : "");
  }

  absl::Status LoadModel(const InputFile& file, Source::Format format) {
    const JobPart part(job_);
    Findings findings;
    RETURN_IF_ERROR(ImportProgram(file, format, options_.threads, *part->mutable_program(), findings));
    std::ranges::move(ReplaceFindings(kImporter, Subject::kSource, findings.all(), *part), std::back_inserter(news_));
    return MergeJob(*part, job_);
  }

  std::string TextFormatOf(std::string_view content) const {
    if (options_.format != "auto") return options_.format;
    if (content.starts_with('{')) return "json";
    static constexpr LazyRE2 kField = {R"(^(\w+)\s*[:{<\[])"};
    std::string field;
    const bool like_job = RE2::PartialMatch(content, *kField, &field);
    if (options_.csv == nullptr || (like_job && Job::descriptor()->FindFieldByName(field) != nullptr)) return "text";
    return like_job && !options_.csv->has_header(content) ? "text" : "csv";
  }

  absl::Status LoadText(const InputFile& file) {
    ASSIGN_OR_RETURN(DecodedText text, ReadText(file));
    const std::string_view content = AfterComments(text.utf8);
    if (content.empty()) return Empty(file);
    if (text.guessed) own_.NoteGuessedEncoding(file.name());
    // Its encoding may have hidden it.
    if (ModelFormat(options_.format, content) == Source::PADDLE_PIR) return LoadModel(file, Source::PADDLE_PIR);
    const std::string format = TextFormatOf(content);
    if (format == "json") return ParseJsonJob(text.utf8, job_);
    if (format == "text") return ParseTextJob(std::move(text.utf8), job_);
    const JobPart part(job_);
    RETURN_IF_ERROR(options_.csv->read(text.utf8, *part, own_));
    read_csv_ |= part->has_memory_plan();
    return MergeJob(*part, job_);
  }

  const InputOptions& options_;
  Job& job_;
  std::vector<Finding> news_;
  Findings own_;  // What the running tool has to say about its inputs.
  bool read_csv_ = false;
};

}  // namespace

absl::StatusOr<LoadedInputs> LoadInputs(absl::Span<const std::string> paths, const InputOptions& options, Job& job) {
  Loader loader(options, job);
  LoadedInputs loaded;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
    RETURN_IF_ERROR(At(file.name(), loader.Load(file)));
    RETURN_IF_ERROR(At(file.name(), ValidateSections(job)));
    if (job.has_program() && !loaded.index) {
      ASSIGN_OR_RETURN(loaded.index, At(file.name(), ValidateProgram(job.program())));
    }
    if (loader.read_csv() && job.has_program() && job.has_memory_plan()) {
      return Error(file.name(), ": the inputs have both a program and a CSV of buffers; give one of them");
    }
  }
  loaded.news = loader.TakeNews();
  std::ranges::move(DropStaleResults(options.tool, job), std::back_inserter(loaded.news));
  return loaded;
}

}  // namespace preflight
