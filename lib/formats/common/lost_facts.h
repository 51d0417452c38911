#ifndef LIB_FORMATS_COMMON_LOST_FACTS_H_
#define LIB_FORMATS_COMMON_LOST_FACTS_H_

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight {

// For each name that a file cannot have as it is, what the value is called when the file is read.
using StoredNames = absl::flat_hash_map<std::string, std::string>;

// Says which facts and names of `program` are not in `stored`, which is what reading the exported file gives. So no
// exporter keeps a list of what its format lacks.
void ReportLostFacts(const Program& program, const Program& stored, const StoredNames& names, std::string_view format,
                     Findings& findings);

// The same for a format that is known to store nothing of training or of scheduling.
void ReportAllTrainingFactsLost(const Program& program, std::string_view format, Findings& findings);

}  // namespace preflight

#endif  // LIB_FORMATS_COMMON_LOST_FACTS_H_
