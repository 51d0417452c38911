#ifndef LIB_TESTING_RANDOM_PROGRAM_H_
#define LIB_TESTING_RANDOM_PROGRAM_H_

#include <cstdint>

#include "proto/program.pb.h"

namespace preflight {

// A valid program with nested blocks, captures, hidden names, second writes, views, shape-only reads, parameters,
// awkward names and awkward numbers. Every value has a known size.
Program RandomProgram(uint64_t seed);

}  // namespace preflight

#endif  // LIB_TESTING_RANDOM_PROGRAM_H_
