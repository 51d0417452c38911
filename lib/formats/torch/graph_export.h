#ifndef LIB_FORMATS_TORCH_GRAPH_EXPORT_H_
#define LIB_FORMATS_TORCH_GRAPH_EXPORT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/formats/common/json.h"
#include "lib/formats/common/lost_facts.h"
#include "lib/formats/common/source.h"
#include "lib/formats/torch/import.h"
#include "lib/program/index.h"

namespace preflight::torch_format {

inline constexpr std::string_view kPythonKeywords =
    "False None True and as assert async await break class continue def del elif else except finally for from global "
    "if import in is lambda nonlocal not or pass raise return try while with yield";

// What the export of every graph of one archive works with.
struct ExportContext {
  const ProgramIndex& index;
  const Lineage& lineage;
  const GraphNames& source_names;
  StoredNames stored_names;
};

// Makes one graph of the source's own nodes, changed where the program has changed.
class GraphBuilder {
 public:
  // `original` is what `source` was imported as.
  GraphBuilder(ExportContext& context, BlockId block, const Program& original, const Json& source);

  // All but the inputs and the outputs.
  absl::StatusOr<Json> Build();

  // What the value of that name in the Job is called in the graph, where names are Python's.
  const std::string& GraphName(std::string_view name) const;
  // The value of the source that has that name in its graph, or null.
  const Value* Original(std::string_view source_name) const;
  // What has become of it, also where it was merged into another. Null if it is gone.
  const Value* Successor(const Value* original) const;
  // An argument that is the value of that name in the Job.
  absl::StatusOr<Json> ArgumentFor(std::string_view name) const;

 private:
  void ChooseNames();
  absl::StatusOr<Json> BuildNode(const OpNode& node);
  absl::Status BuildInputs(const OpNode& node, const Op& before, const Json& source, Json& built);
  absl::StatusOr<Json> BuildBlock(BlockId block, const Program& original, const Json& source);

  ExportContext& context_;
  const BlockId block_;
  const Program& original_;
  const Json& source_;
  absl::flat_hash_map<std::string_view, std::string> graph_names_;
  absl::flat_hash_map<std::string_view, const Value*> originals_;
  absl::flat_hash_map<std::string_view, const Value*>
      same_as_;  // By the name of a copy or an alias in the source's Job.
  absl::flat_hash_map<std::string, std::vector<std::string>>
      heirs_;  // The new names that take a source name's metadata.
};

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_GRAPH_EXPORT_H_
