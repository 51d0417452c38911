#ifndef LIB_PROGRAM_SUMMARY_H_
#define LIB_PROGRAM_SUMMARY_H_

#include <string>

#include "proto/program.pb.h"

namespace preflight {

// The program on one screen: its size, its interface, and its most frequent ops.
std::string SummarizeProgram(const Program& program);

}  // namespace preflight

#endif  // LIB_PROGRAM_SUMMARY_H_
