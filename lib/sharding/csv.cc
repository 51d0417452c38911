#include "lib/sharding/csv.h"

#include <array>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/base/csv.h"
#include "lib/base/enums.h"
#include "lib/base/sheet.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight::sharding {
namespace {

// The later names are TorchRec's.
constexpr auto kColumns = std::to_array<SheetColumn>({
    {"name table table_name", true},
    {"rows num_embeddings hash_size", true},
    {"dim embedding_dim emb_dim", true},
    {"dtype data_type"},
    {"pooling_factor pooling_factors pooling"},
    {"optimizer"},
    {"weighted is_weighted"},
    {"sequence"},
    {"output_dtype"},
    {"sharding sharding_types sharding_type"},
    {"kernels compute_kernels compute_kernel"},
    {"min_partition"},
    {"cache_ratio cache_load_factor"},
    {"ranks"},
    {"together"},
});

// "a b", "a;b" or Python's "['a', 'b']".
std::vector<std::string_view> ItemsOf(std::string_view cell) {
  return absl::StrSplit(cell, absl::ByAnyChar(" ,;|[]'\""), absl::SkipEmpty());
}

// Where commas do not part the cells, one may be a decimal mark.
absl::StatusOr<std::vector<double>> NumbersOf(std::string_view cell, char separator) {
  const bool has_list_commas = cell.starts_with('[') || absl::StrContains(cell, ", ");
  if (separator == ',' && !has_list_commas && absl::StrContains(cell, ','))
    return Error(Quoted(cell), " could be one number or two; write 2.5, or part a list by spaces");
  const std::string plain = has_list_commas ? std::string(cell) : absl::StrReplaceAll(cell, {{",", "."}});
  std::vector<double> numbers;
  for (const std::string_view item : ItemsOf(plain)) {
    if (!absl::SimpleAtod(item, &numbers.emplace_back()) || !std::isfinite(numbers.back()) || numbers.back() < 0)
      numbers.clear();
    if (numbers.empty()) break;
  }
  if (numbers.empty()) return Error(Quoted(cell), " is not a number from 0 up");
  return numbers;
}

// TorchRec prints DataType.FP32.
template <typename Enum>
absl::StatusOr<Enum> NameOf(std::string_view cell) {
  return ParseEnum<Enum>(cell.substr(cell.rfind('.') + 1));
}

absl::Status ReadConstraintCell(std::string_view column, std::string_view cell, char separator,
                                TableConstraint& constraint) {
  if (column == "together") constraint.set_together(cell);
  if (column == "min_partition") {
    ASSIGN_OR_RETURN(const int64_t width, ParseCsvInteger(cell, separator));
    constraint.set_min_partition(width);
  } else if (column == "cache_ratio") {
    const bool percent = absl::ConsumeSuffix(&cell, "%");
    ASSIGN_OR_RETURN(const std::vector<double> ratio, NumbersOf(cell, separator));
    if (ratio.size() > 1) return Error(Quoted(cell), " is more than one number");
    constraint.set_cache_ratio(ratio[0] / (percent ? 100 : 1));
  }
  for (const std::string_view item : ItemsOf(cell)) {
    if (column == "sharding") {
      ASSIGN_OR_RETURN(const auto type, NameOf<Shard::Sharding>(item));
      constraint.add_sharding(type);
    } else if (column == "kernels") {
      ASSIGN_OR_RETURN(const auto kernel, NameOf<Shard::Kernel>(item));
      constraint.add_kernels(kernel);
    } else if (int rank = 0; column == "ranks") {
      if (!absl::SimpleAtoi(item, &rank)) return Error(Quoted(item), " is not a rank");
      constraint.add_ranks(rank);
    }
  }
  return absl::OkStatus();
}

absl::Status ReadCell(std::string_view column, std::string_view cell, char separator, Table& table,
                      TableConstraint& constraint) {
  if (column == "name") {
    table.set_name(cell);
  } else if (column == "rows" || column == "dim") {
    ASSIGN_OR_RETURN(const int64_t count, ParseCsvInteger(cell, separator));
    if (count < 0) return Error(count, " is negative");
    column == "rows" ? table.set_rows(count) : table.set_dim(count);
  } else if (column.ends_with("dtype")) {
    ASSIGN_OR_RETURN(const auto dtype, NameOf<Table::DataType>(cell));
    column == "dtype" ? table.set_dtype(dtype) : table.set_output_dtype(dtype);
  } else if (column == "optimizer") {
    ASSIGN_OR_RETURN(const auto optimizer, NameOf<Table::Optimizer>(cell));
    table.set_optimizer(optimizer);
  } else if (column == "pooling_factor") {
    ASSIGN_OR_RETURN(const std::vector<double> factors, NumbersOf(cell, separator));
    for (const double factor : factors)
      factors.size() == 1 ? table.set_pooling_factor(factor) : table.add_features()->set_pooling_factor(factor);
  } else if (bool truth = false; column == "weighted" || column == "sequence") {
    if (!absl::SimpleAtob(cell, &truth)) return Error(Quoted(cell), " is not true or false");
    column == "weighted" ? table.set_weighted(truth) : table.set_sequence(truth);
  } else {
    return ReadConstraintCell(column, cell, separator, constraint);
  }
  return absl::OkStatus();
}

// A spreadsheet's last row: it is called a total, and has no dim, or the sum of the rows above.
bool IsTotal(const Sheet& sheet, const Sheet::Row& row, const Job& job) {
  if (!row.is_last_and_called_total || job.tables().empty()) return false;
  __int128_t rows = 0;
  for (const Table& table : job.tables()) rows += table.rows();
  return sheet.Cell(row, 2).empty() ||
         (job.tables_size() > 1 && ParseCsvInteger(sheet.Cell(row, 1), sheet.separator()).value_or(-1) == rows);
}

}  // namespace

bool HasTableHeader(std::string_view text) { return Sheet(text, kColumns).HasHeader(); }

absl::Status ReadTableCsv(std::string_view text, Job& job, Findings& findings) {
  const Sheet sheet(text, kColumns);
  absl::flat_hash_map<std::string, int64_t> line_of_name;
  RETURN_IF_ERROR(sheet.ForEachRow([&](const Sheet::Row& row) -> absl::Status {
    if (IsTotal(sheet, row, job)) {
      findings.Note("total-row", "line ", row.line, " is taken for a total, and not for a table");
      return absl::OkStatus();
    }
    Table& table = *job.add_tables();
    TableConstraint constraint;
    RETURN_IF_ERROR(sheet.ForEachCell(row, [&](int meaning, const std::string& cell) {
      return meaning == Sheet::kOther || cell.empty()
                 ? absl::OkStatus()
                 : ReadCell(kColumns[meaning].name(), cell, sheet.separator(), table, constraint);
    }));
    if (constraint.ByteSizeLong() > 0)
      (*job.mutable_sharding_settings()->add_constraints() = constraint).set_table(table.name());
    const auto [entry, is_new] = line_of_name.try_emplace(table.name(), row.line);
    return is_new ? absl::OkStatus() : Error("the name ", Quoted(table.name()), " is on line ", entry->second, " too");
  }));
  std::vector<std::string> others;
  for (size_t i = 0; i < sheet.names().size(); ++i) {
    if (sheet.meanings()[i] == Sheet::kOther && !sheet.names()[i].empty()) others.push_back(sheet.names()[i]);
  }
  if (!others.empty())
    findings.Note("ignored-columns", "these columns mean nothing to the planner: ", QuotedList(others));
  return absl::OkStatus();
}

std::string WriteShardCsv(const ShardingPlan& plan) {
  std::string csv = "table,sharding,kernel,ranks,row_offset,rows,column_offset,columns,hbm_bytes,ddr_bytes,total_ms\n";
  for (const Shard& shard : plan.shards()) {
    AppendCsvRow({shard.table(), EnumText(shard.sharding()), EnumText(shard.kernel()),
                  shard.has_rank() ? absl::StrCat(shard.rank()) : absl::StrJoin(shard.ranks(), " "),
                  absl::StrCat(shard.row_offset()), absl::StrCat(shard.rows()), absl::StrCat(shard.column_offset()),
                  absl::StrCat(shard.columns()), absl::StrCat(shard.hbm_bytes()), absl::StrCat(shard.ddr_bytes()),
                  absl::StrCat(shard.total_ms())},
                 csv);
  }
  return csv;
}

}  // namespace preflight::sharding
