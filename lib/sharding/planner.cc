#include "lib/sharding/planner.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "lib/base/interrupt.h"
#include "lib/base/status.h"
#include "lib/base/units.h"
#include "lib/base/wording.h"
#include "lib/sharding/advice.h"
#include "lib/sharding/check.h"
#include "lib/sharding/explain.h"
#include "lib/sharding/score.h"
#include "lib/sharding/search/bound.h"

namespace preflight::sharding {
namespace {

void RecordBound(double bound, ShardingPlan& plan) {
  const bool is_best = plan.max_rank_ms() <= bound * (1 + (4 * kSameTime));
  plan.set_status(is_best ? OPTIMAL : FEASIBLE);
  plan.set_lower_bound_ms(is_best ? plan.max_rank_ms() : bound);
  if (is_best || bound > 0)
    plan.set_gap_percent(is_best ? 0 : std::ceil(((plan.max_rank_ms() / bound) - 1) * 1e5) / 1e3);
}

void WarnOfAssumptions(const Job& job, Setup setup, Findings& findings) {
  const auto uses_ddr = [](const ShardingPlan::Load& load) { return load.ddr_bytes() > 0; };
  if (job.cluster().ddr_case() == Cluster::DDR_NOT_SET && std::ranges::any_of(job.sharding_plan().loads(), uses_ddr))
    findings.Note("assumed-ddr",
                  "no --ddr_per_rank or --ddr_per_host was given, so each rank has 128 GiB of host memory");
  if (std::exchange(setup.as_allocated, true)) return;
  ShardingPlan allocated;
  *allocated.mutable_shards() = job.sharding_plan().shards();
  ScorePlan(setup, allocated);
  if (const absl::Status fits = CheckMemory(setup.machine, allocated); !fits.ok()) {
    findings.Warning("state-underestimated",
                     "TorchRec's estimate of the optimizer's state is low here: as FBGEMM allocates it, ",
                     fits.message(), "; --storage=allocated plans for that");
  }
}

// A plan from elsewhere is held to what the user has asked for, and not to the defaults of the search.
void RelaxDefaults(const Job& job, Setup& setup) {
  Job relaxed;
  *relaxed.mutable_tables() = job.tables();
  *relaxed.mutable_cluster() = job.cluster();
  ShardingSettings& settings = *relaxed.mutable_sharding_settings() = job.sharding_settings();
  int64_t narrowest = 128;
  bool has_grid = false;
  for (const Shard& shard : job.sharding_plan().shards()) {
    if (shard.column_offset() > 0) narrowest = std::clamp<int64_t>(shard.columns(), 1, narrowest);
    has_grid |= shard.sharding() == Shard::GRID_SHARD;
  }
  if (!settings.has_min_partition()) settings.set_min_partition(narrowest);
  for (int type = Shard::DATA_PARALLEL;
       has_grid && job.sharding_settings().sharding().empty() && type <= Shard::GRID_SHARD; ++type)
    settings.add_sharding(static_cast<Shard::Sharding>(type));
  Findings repeated;
  if (absl::StatusOr<Setup> resolved = Resolve(relaxed, repeated); resolved.ok())
    setup.tables = std::move(resolved->tables);
}

absl::Status CheckGivenPlan(const PlannerOptions& options, Setup& setup, Job& job, Findings& findings) {
  if (!job.has_sharding_plan()) return Error("--check: the Job has no sharding_plan");
  RelaxDefaults(job, setup);
  Shards shards = std::move(*job.mutable_sharding_plan()->mutable_shards());
  ShardingPlan& plan = *job.mutable_sharding_plan() = {};
  *plan.mutable_shards() = std::move(shards);
  plan.set_status(UNKNOWN);
  if (const absl::Status valid = CheckShards(setup, plan); !valid.ok()) {
    findings.Error("invalid-plan", "the plan is wrong: ", valid.message());
    return absl::OkStatus();
  }
  ScorePlan(setup, plan);
  if (options.from != nullptr) plan.set_moved_bytes(MovedBytes(*options.from, plan));
  if (const absl::Status fits = CheckMemory(setup.machine, plan); !fits.ok()) {
    findings.Error("plan-does-not-fit", "the plan does not fit: ", fits.message());
    return absl::OkStatus();
  }
  // Its blocks may be uneven, as none of ours are, so the bound need not hold for it.
  const Menu menu(setup);
  const double bound = menu.TableWithoutOption() < 0 ? FindBound(menu.problem()).ms : 0;
  RecordBound(bound <= plan.max_rank_ms() * (1 + kSameTime) ? bound : 0, plan);
  WarnOfAssumptions(job, setup, findings);
  return absl::OkStatus();
}

void ReportNoPlan(const PlannerOptions& options, const Setup& setup, const Menu& menu, double bound, Job& job,
                  Findings& findings) {
  constexpr double kShareOfEffort = 0.01;
  const std::string changes = ChangesThatFit(job, setup, options.limits.effort * kShareOfEffort);
  const std::string advice = changes.empty() ? "" : "; it fits with " + changes;
  ShardingPlan& plan = *job.mutable_sharding_plan();
  plan.set_status(std::isinf(bound) ? INFEASIBLE : UNKNOWN);
  if (std::isinf(bound)) return findings.Error("does-not-fit", "it does not fit: ", Blame(setup, menu), advice);
  plan.set_lower_bound_ms(bound);
  findings.Error("no-plan-found",
                 "the search ran out before it found a plan or a proof that there is none; try a higher --effort",
                 advice);
}

absl::StatusOr<int> FindTable(const Setup& setup, const std::string& name) {
  std::vector<std::string_view> names;
  for (const TableSpec& table : setup.tables) {
    if (names.emplace_back(table.name) == name) return std::ssize(names) - 1;
  }
  return Error("--explain: there is no table ", Quoted(name), DidYouMean(name, names));
}

}  // namespace

absl::Status PlanSharding(const PlannerOptions& options, Job& job, Findings& findings) {
  if (job.tables().empty()) return Error("the input has no tables");
  ASSIGN_OR_RETURN(Setup setup, Resolve(job, findings));
  if (options.check) return CheckGivenPlan(options, setup, job, findings);
  ASSIGN_OR_RETURN(const int explained, options.explain ? FindTable(setup, *options.explain) : -1);
  Menu menu(setup);
  for (size_t table = 0; table < setup.tables.size(); ++table) {
    if (!menu.problem().tables[table].options.empty() || !WaysOf(setup, setup.tables[table]).empty()) continue;
    return Error("table ", Quoted(setup.tables[table].name),
                 ": no sharding type and kernel that are allowed go together, and suit its ranks and its device");
  }
  if (options.from != nullptr) menu.StartFrom(options.from->shards());
  const InterruptCatcher catcher;
  const Solution solution =
      menu.TableWithoutOption() < 0 ? Solve(menu.problem(), options.limits) : Solution{.lower_bound_ms = INFINITY};
  if (InterruptCatcher::Caught()) findings.Warning("interrupted", "the search was interrupted; this is its best plan");
  ShardingPlan& plan = *job.mutable_sharding_plan() = {};
  if (!solution.plan) {
    ReportNoPlan(options, setup, menu, solution.lower_bound_ms, job, findings);
    return absl::OkStatus();
  }
  menu.AddShards(*solution.plan, *plan.mutable_shards());
  RETURN_IF_ERROR(At("this is a bug in Preflight: its plan is wrong", CheckShards(setup, plan)));
  ScorePlan(setup, plan);
  RETURN_IF_ERROR(At("this is a bug in Preflight: its plan does not fit", CheckMemory(setup.machine, plan)));
  RecordBound(solution.lower_bound_ms, plan);
  if (options.from != nullptr) {
    plan.set_moved_bytes(MovedBytes(*options.from, plan));
    findings.Note("moved", "from the old plan, ", FormatBytesExactly(plan.moved_bytes()), " of weights and state move");
  }
  if (explained >= 0) ExplainTable(setup, menu, *solution.plan, explained, plan, findings);
  WarnOfAssumptions(job, setup, findings);
  return absl::OkStatus();
}

absl::Status SetReserve(std::string_view text, ShardingSettings& settings) {
  if (double percent = 0; absl::ConsumeSuffix(&text, "%")) {
    if (!absl::SimpleAtod(text, &percent) || !(percent >= 0 && percent <= 100))
      return Error(Quoted(text), " is not a number from 0 to 100");
    settings.set_reserve_percent(percent);
    return absl::OkStatus();
  }
  if (double number = 0; absl::SimpleAtod(text, &number) && number > 0 && number < 1)
    return Error(Quoted(text), " would be a part of a byte; write a share as 15%");
  ASSIGN_OR_RETURN(const int64_t bytes, ParseBytes(text));
  settings.set_reserve_bytes(bytes);
  return absl::OkStatus();
}

}  // namespace preflight::sharding
