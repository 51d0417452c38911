#ifndef LIB_MEMORY_SUMMARY_H_
#define LIB_MEMORY_SUMMARY_H_

#include <string>

#include "proto/memory_plan.pb.h"

namespace preflight {

// The verdict, the figures, and what the peak is made of.
std::string SummarizeMemoryPlan(const MemoryPlan& plan);

}  // namespace preflight

#endif  // LIB_MEMORY_SUMMARY_H_
