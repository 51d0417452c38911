#ifndef LIB_FORMATS_ONNX_IMPORT_H_
#define LIB_FORMATS_ONNX_IMPORT_H_

#include "absl/status/status.h"
#include "lib/base/input_file.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// A model that fails ONNX's checker or its shape inference is imported all the same, with a warning.
absl::Status Import(const InputFile& file, int threads, Program& program, Findings& findings);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_IMPORT_H_
