#ifndef LIB_FORMATS_TORCH_EXPORT_H_
#define LIB_FORMATS_TORCH_EXPORT_H_

#include <string>

#include "absl/status/status.h"
#include "lib/base/input_file.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::torch_format {

absl::Status ExportPt2(const Program& program, const InputFile& source, const std::string& output_path,
                       Findings& findings);

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_EXPORT_H_
