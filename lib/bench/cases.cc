#include "lib/bench/cases.h"

#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "lib/base/csv.h"
#include "lib/base/enums.h"
#include "lib/base/sheet.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/bench/workload.h"

namespace preflight {
namespace {

constexpr auto kColumns = std::to_array<SheetColumn>({
    {"name", true},
    {"input_shape", true},
    {"index_shape", true},
    {"use"},
    {"op"},
    {"dim"},
    {"dtype"},
    {"index_dtype"},
    {"distribution"},
    {"zipf_exponent"},
    {"expanded_axes"},
    {"full_index"},
    {"weighted"},
    {"seed"},
});

absl::Status SetNumber(std::string_view name, std::string_view text, GatherCase& gather_case) {
  int32_t whole = 0;
  if (name == "expanded_axes") {
    gather_case.clear_expanded_axes();
    for (const std::string_view axis : absl::StrSplit(text, absl::ByAnyChar(" ,"), absl::SkipEmpty())) {
      if (!absl::SimpleAtoi(axis, &whole)) return Error(Quoted(text), " is not a list of axes, such as 1,2");
      gather_case.add_expanded_axes(whole);
    }
  } else if (double exponent = 0; name == "zipf_exponent") {
    if (!absl::SimpleAtod(text, &exponent)) return Error(Quoted(text), " is not a number");
    gather_case.set_zipf_exponent(exponent);
  } else if (bool truth = false; name == "full_index" || name == "weighted") {
    if (!absl::SimpleAtob(text, &truth)) return Error(Quoted(text), " is not true or false");
    name == "weighted" ? gather_case.set_weighted(truth) : gather_case.set_full_index(truth);
  } else {
    ASSIGN_OR_RETURN(const int64_t number, ParseCsvInteger(text, ','));
    whole = static_cast<int32_t>(number);
    if (whole != number) return Error(Quoted(text), " is out of range");
    name == "dim" ? gather_case.set_dim(whole) : gather_case.set_seed(whole);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SetCaseField(std::string_view name, std::string_view text, GatherCase& gather_case) {
  if (name == "name" || name == "use") {
    name == "name" ? gather_case.set_name(text) : gather_case.set_use(text);
  } else if (name.ends_with("_shape")) {
    ASSIGN_OR_RETURN(const kernels::Dims dims, ParseDims(text));
    name == "input_shape" ? gather_case.set_input_shape(DimsText(dims)) : gather_case.set_index_shape(DimsText(dims));
  } else if (name.ends_with("dtype")) {
    ASSIGN_OR_RETURN(const kernels::DType dtype, ParseDType(text));
    ASSIGN_OR_RETURN(const DType in_schema, ParseEnum<DType>(kernels::NameOf(dtype)));
    name == "dtype" ? gather_case.set_dtype(in_schema) : gather_case.set_index_dtype(in_schema);
  } else if (name == "op") {
    ASSIGN_OR_RETURN(const auto op, ParseEnum<GatherCase::Op>(text));
    gather_case.set_op(op);
  } else if (name == "distribution") {
    ASSIGN_OR_RETURN(const auto distribution, ParseEnum<GatherCase::Distribution>(text));
    gather_case.set_distribution(distribution);
  } else {
    return SetNumber(name, text, gather_case);
  }
  return absl::OkStatus();
}

bool HasSuiteHeader(std::string_view text) { return Sheet(text, kColumns).HasHeader(); }

absl::Status ReadSuiteCsv(std::string_view text, GatherCases& cases) {
  const Sheet sheet(text, kColumns);
  RETURN_IF_ERROR(sheet.ForEachRow([&](const Sheet::Row& row) -> absl::Status {
    GatherCase& gather_case = *cases.Add();
    RETURN_IF_ERROR(sheet.ForEachCell(row, [&](int meaning, const std::string& cell) {
      return meaning == Sheet::kOther || cell.empty() ? absl::OkStatus()
                                                      : SetCaseField(kColumns[meaning].name(), cell, gather_case);
    }));
    return CheckCase(gather_case);
  }));
  return cases.empty() ? Error("it has a header, and no case") : absl::OkStatus();
}

std::string_view BuiltInSuite() {
  return
#include "lib/bench/suite.inc"
      ;
}

}  // namespace preflight
