#include "lib/testing/testing.h"

#include <cstdlib>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/base/input_file.h"
#include "lib/job/text_format.h"
#include "lib/program/validate.h"
#include "re2/re2.h"

namespace preflight {
namespace {

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::invalid_argument(MessageOf(result));
  return *std::move(result);
}

std::string ExpandShorthand(std::string_view line) {
  static constexpr LazyRE2 kOp = {R"(\s*([^=:{]*?) ?= (\w+)\(([^{]*)\)(?: \{(.*))?)"};
  std::string results;
  std::string type;
  std::string operands;
  std::optional<std::string> rest;
  if (!RE2::FullMatch(line, *kOp, &results, &type, &operands, &rest)) return std::string(line);
  std::string op = absl::StrCat("ops { type: '", type, "'");
  for (std::string_view operand : absl::StrSplit(operands, ", ", absl::SkipEmpty())) {
    const bool shape_only = absl::ConsumePrefix(&operand, "shape(") && absl::ConsumeSuffix(&operand, ")");
    absl::StrAppend(&op, " inputs { value: '", operand, "' shape_only: ", shape_only ? "true" : "false", " }");
  }
  for (const std::string_view result : absl::StrSplit(results, ", ", absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(result, '@');
    absl::StrAppend(&op, " outputs { value: '", parts.first, "' alias_of: '", parts.second, "' }");
  }
  return absl::StrCat(op, " ", rest.value_or("}"));
}

}  // namespace

Job ParseJob(std::string text) {
  Job job;
  if (const absl::Status status = ParseTextJob(std::move(text), job); !status.ok())
    throw std::invalid_argument(MessageOf(status));
  return job;
}

Program ParseProgram(std::string_view text) {
  std::string expanded = "program {";
  for (const std::string_view line : absl::StrSplit(text, '\n'))
    absl::StrAppend(&expanded, ExpandShorthand(line), "\n");
  return ParseJob(expanded + "}").program();
}

ProgramIndex IndexOf(const Program& program) { return OrThrow(ValidateProgram(program)); }

std::vector<std::string> OpsOf(const Program& program) {
  const auto name = [](std::string* out, const auto& slot) { *out += slot.value(); };
  std::vector<std::string> ops;
  for (const Op& op : program.ops()) {
    ops.push_back(absl::StrCat(absl::StrJoin(op.outputs(), ", ", name), " = ", op.type(), "(",
                               absl::StrJoin(op.inputs(), ", ", name), ")"));
  }
  return ops;
}

std::vector<std::string> LinesOf(const Findings& findings) {
  std::vector<std::string> lines;
  for (const Finding& finding : findings.all()) lines.push_back(absl::StrCat(finding.code(), ": ", finding.message()));
  return lines;
}

std::string MakeFolder() {
  std::string path = ::testing::TempDir() + "XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot make " + path);
  return path + "/";
}

std::string ReadFile(const std::string& path) {
  const InputFile file = OrThrow(InputFile::Open(path));
  return OrThrow(file.Read(file.whole()));
}

}  // namespace preflight
