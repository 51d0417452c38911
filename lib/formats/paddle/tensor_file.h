#ifndef LIB_FORMATS_PADDLE_TENSOR_FILE_H_
#define LIB_FORMATS_PADDLE_TENSOR_FILE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"

namespace preflight::paddle_format {

// One tensor of a file that holds tensors end to end, with no names.
struct StoredTensor {
  ByteRange whole;
  ByteRange content;
  int64_t elements = 0;
};

// A failure names the byte.
absl::StatusOr<std::vector<StoredTensor>> ListTensors(const InputFile& file);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_TENSOR_FILE_H_
