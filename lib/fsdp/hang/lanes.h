#ifndef LIB_FSDP_HANG_LANES_H_
#define LIB_FSDP_HANG_LANES_H_

#include "lib/fsdp/hang/cause.h"

namespace preflight::fsdp {

// Adds the calls around the faults and the waits, for a picture of ranks against collectives.
void AddLanes(const History& history, const std::vector<Cause>& causes, const std::vector<Wait>& waits,
              Diagnosis& diagnosis);

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_HANG_LANES_H_
