#ifndef LIB_FORMATS_PADDLE_DESC_EXPORT_H_
#define LIB_FORMATS_PADDLE_DESC_EXPORT_H_

#include <string>

#include "absl/status/status.h"
#include "lib/base/input_file.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::paddle_format {

absl::Status ExportProgramDesc(const Program& program, const InputFile& source, const std::string& output_path,
                               Findings& findings);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_DESC_EXPORT_H_
