#ifndef LIB_FORMATS_ONNX_EXPORT_H_
#define LIB_FORMATS_ONNX_EXPORT_H_

#include <string>

#include "absl/status/status.h"
#include "lib/base/input_file.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// Writes `program` to `output_path`, with the weights of `source`. Nothing is written unless the source and the files
// beside it are those that the program was imported from. The output may be the source itself.
absl::Status Export(const Program& program, const InputFile& source, const std::string& output_path, int threads,
                    Findings& findings);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_EXPORT_H_
