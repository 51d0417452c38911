#ifndef LIB_FORMATS_PADDLE_SIZES_H_
#define LIB_FORMATS_PADDLE_SIZES_H_

#include "absl/status/status.h"
#include "lib/formats/common/op_table.h"
#include "lib/job/findings.h"
#include "lib/program/shape.h"
#include "proto/program.pb.h"

namespace preflight::paddle_format {

// Paddle writes -1 for every size that is not fixed, and does not say which of them are the same.

// Calls the first dimension of each input "batch", where that is unknown.
void NameBatchDimension(Program& program, Findings& findings);

// Fills in the unknown sizes that follow from the known ones by the rules of the table.
absl::Status PropagateSizes(const OpTable& table, const DimSizes& sizes, Program& program);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_SIZES_H_
