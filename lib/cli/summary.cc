#include "lib/cli/summary.h"

#include <vector>

#include "absl/strings/str_join.h"
#include "lib/base/wording.h"
#include "lib/bench/summary.h"
#include "lib/fsdp/summary.h"
#include "lib/job/findings.h"
#include "lib/memory/summary.h"
#include "lib/program/summary.h"
#include "lib/sharding/summary.h"

namespace preflight {

std::string SummarizeJob(const Job& job) {
  std::vector<std::string> sections;
  if (job.has_program()) sections.push_back(SummarizeProgram(job.program()));
  if (job.has_fsdp_schedule()) {
    sections.push_back(fsdp::SummarizeSchedule(job.fsdp_schedule()));
  } else if (!job.fsdp_events().empty()) {
    sections.push_back("Recording of " + Count(job.fsdp_events_size(), "FSDP event") + "\n");
  }
  if (job.has_diagnosis()) sections.push_back(fsdp::SummarizeDiagnosis(job.diagnosis()));
  if (job.has_memory_plan()) sections.push_back(SummarizeMemoryPlan(job.memory_plan()));
  if (!job.tables().empty()) sections.push_back(Count(job.tables_size(), "embedding table") + "\n");
  if (job.cluster().has_world_size())
    sections.push_back("Cluster of " + Count(job.cluster().world_size(), "rank") + "\n");
  if (job.has_sharding_plan()) sections.push_back(sharding::SummarizeShardingPlan(job.sharding_plan()));
  if (!job.gather_results().empty()) sections.push_back(SummarizeGatherResults(job.gather_results()));
  if (job.has_lookup_calibration()) sections.push_back(SummarizeCalibration(job.lookup_calibration()));
  if (!job.findings().empty()) {
    std::string& text = sections.emplace_back("Findings\n");
    for (const Finding& finding : job.findings()) absl::StrAppend(&text, "  ", FindingLine(finding));
  }
  return sections.empty() ? "Nothing to report.\n" : absl::StrJoin(sections, "\n");
}

}  // namespace preflight
