#ifndef LIB_CLI_SUMMARY_H_
#define LIB_CLI_SUMMARY_H_

#include <string>

#include "proto/job.pb.h"

namespace preflight {

// --format=summary: each section in turn, and then the findings.
std::string SummarizeJob(const Job& job);

}  // namespace preflight

#endif  // LIB_CLI_SUMMARY_H_
