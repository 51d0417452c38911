#ifndef LIB_FORMATS_PIR_IMPORT_H_
#define LIB_FORMATS_PIR_IMPORT_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/formats/common/json.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::pir_format {

bool LooksLikePir(std::string_view json);

absl::StatusOr<Json> ParsePir(const InputFile& file, Findings& findings);

// Where the values of a program are in its document.
struct Origins {
  struct Origin {
    int64_t id = 0;  // 0 for a name that an op gives to another value.
    const Json* type = nullptr;
  };

  std::vector<Origin> values;  // By `source_index`.
  // For each id, and each `fetch` op that is not in the program because its value has its name: a `source_index`.
  absl::flat_hash_map<int64_t, int> by_id;
  absl::flat_hash_map<const Json*, int> by_fetch;
  int64_t last_id = 0;  // No result has a higher one.
};

// Without the source and the weights.
absl::StatusOr<Origins> ToProgram(const Json& document, Program& program);

absl::Status ImportPir(const InputFile& file, Program& program, Findings& findings);

// The attributes that are not among an op's in a Job.
bool StaysInSource(std::string_view attribute, const Op& op);

}  // namespace preflight::pir_format

#endif  // LIB_FORMATS_PIR_IMPORT_H_
