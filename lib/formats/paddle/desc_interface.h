#ifndef LIB_FORMATS_PADDLE_DESC_INTERFACE_H_
#define LIB_FORMATS_PADDLE_DESC_INTERFACE_H_

#include "absl/status/status.h"
#include "lib/formats/paddle/program_desc.pb.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::paddle_format {

// Puts a `feed` op for each input in front of the ops of `desc`, and a `fetch` op for each output after them, if
// `source` has such ops.
absl::Status AddInterface(const Program& program, const ProgramDesc& source, ProgramDesc& desc, Findings& findings);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_DESC_INTERFACE_H_
