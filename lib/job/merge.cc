#include "lib/job/merge.h"

#include "lib/base/status.h"

namespace preflight {

absl::Status CheckFormatVersion(int64_t version) {
  if (version < 1) return Error("format_version is ", version, ", but versions start at 1");
  if (version <= kFormatVersion) return absl::OkStatus();
  return Error("format_version is ", version, ", and this release reads up to ", kFormatVersion,
               "; the Job needs a newer Preflight");
}

absl::Status MergeJob(Job& later, Job& job) {
  if (later.has_format_version()) RETURN_IF_ERROR(CheckFormatVersion(later.format_version()));
  if (later.has_program() && job.has_program()) return Error("this is a second program, and two programs never blend");
  if (later.has_memory_plan() && job.has_memory_plan())
    return Error("this is a second memory_plan, and two plans never blend");
  if (later.has_lookup_calibration() && job.has_lookup_calibration())
    return Error("this is a second lookup_calibration, and two calibrations never blend");
  if (later.has_sharding_plan() && job.has_sharding_plan())
    return Error("this is a second sharding_plan, and two plans never blend");
  if ((later.has_diagnosis() && job.has_diagnosis()) || (later.has_fsdp_schedule() && job.has_fsdp_schedule()))
    return Error("this is a second result of fsdp-check, and two never blend");
  // These lists are settings, so the later one wins whole.
  const ShardingSettings& settings = later.sharding_settings();
  if (!settings.sharding().empty()) job.mutable_sharding_settings()->clear_sharding();
  if (!settings.kernels().empty()) job.mutable_sharding_settings()->clear_kernels();
  if (!later.fsdp().wrap().empty()) job.mutable_fsdp()->clear_wrap();
  if (!later.fsdp().frozen().empty()) job.mutable_fsdp()->clear_frozen();
  // The large sections change hands without a copy.
  if (later.has_program()) job.mutable_program()->Swap(later.mutable_program());
  if (later.has_memory_plan()) job.mutable_memory_plan()->Swap(later.mutable_memory_plan());
  later.clear_program();
  later.clear_memory_plan();
  job.MergeFrom(later);
  return absl::OkStatus();
}

}  // namespace preflight
