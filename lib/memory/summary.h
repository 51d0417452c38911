#ifndef LIB_MEMORY_SUMMARY_H_
#define LIB_MEMORY_SUMMARY_H_

#include <string>

#include "proto/memory_plan.pb.h"

namespace preflight {

// The verdict, the figures, and the largest buffers at the peak.
std::string SummarizeMemoryPlan(const MemoryPlan& plan);

}  // namespace preflight

#endif  // LIB_MEMORY_SUMMARY_H_
