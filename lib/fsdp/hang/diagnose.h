#ifndef LIB_FSDP_HANG_DIAGNOSE_H_
#define LIB_FSDP_HANG_DIAGNOSE_H_

#include "lib/fsdp/dumps/folder.h"
#include "lib/job/findings.h"
#include "proto/diagnosis.pb.h"

namespace preflight::fsdp {

// Each fault is an error finding. `world_size` may be 0, and is otherwise the least that the job had.
Diagnosis Diagnose(const DumpSet& set, int world_size, Findings& findings);

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_HANG_DIAGNOSE_H_
