#ifndef LIB_FORMATS_TORCH_SIGNATURE_EXPORT_H_
#define LIB_FORMATS_TORCH_SIGNATURE_EXPORT_H_

#include "absl/status/statusor.h"
#include "lib/formats/common/json.h"
#include "lib/formats/torch/graph_export.h"
#include "lib/job/findings.h"

namespace preflight::torch_format {

// Brings into line with the program all that says how the outermost graph of `model` is called: its inputs and outputs,
// the signature, the call graph and the guards. They are still the source's. Returns whether the inputs are too.
absl::StatusOr<bool> UpdateSignature(const ExportContext& context, const GraphBuilder& graph, Json& model,
                                     Findings& findings);

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_SIGNATURE_EXPORT_H_
