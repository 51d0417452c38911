#ifndef LIB_BENCH_NPY_H_
#define LIB_BENCH_NPY_H_

#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/base/output_file.h"
#include "lib/bench/host_tensor.h"

namespace preflight {

// NumPy's format, versions 1 to 3, in either order and either endianness. Opaque elements of two bytes, which is how
// NumPy's extensions save bfloat16, are read as that.
absl::StatusOr<HostTensor> ReadNpy(const InputFile& file);

// The tensor is in row-major order. bfloat16 is written as float32.
absl::Status WriteNpy(const HostTensor& tensor, OutputFile& file);

}  // namespace preflight

#endif  // LIB_BENCH_NPY_H_
