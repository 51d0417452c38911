#ifndef LIB_FORMATS_ONNX_VALUE_EXPORT_H_
#define LIB_FORMATS_ONNX_VALUE_EXPORT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "onnx/onnx_pb.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// Knows what has become of each value of a source graph, and writes the parts of a graph that describe values.
class ValueExporter {
 public:
  // `original` is the block as it was imported. `parent` is that of the enclosing block, or null.
  ValueExporter(const Program& block, const Program& original, const ValueExporter* parent);

  // The present name of what the source calls `source_name` here, or null if that value is gone.
  const std::string* NewName(const std::string& source_name) const;

  // Adds the inputs, outputs, initializers, value_info and quantisation annotations to `graph`.
  absl::Status Export(const onnx::GraphProto& source, onnx::GraphProto& graph) const;
  void ExportValueInfo(const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& source,
                       google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& infos) const;

 private:
  // A value as it is and as it was. Either may be null.
  struct History {
    const Value* now = nullptr;
    const Value* was = nullptr;
  };

  History ByName(std::string_view name) const;
  History BySourceName(std::string_view source_name) const;
  void Update(const History& value, bool is_given, onnx::ValueInfoProto& info) const;
  void ExportInterface(const onnx::GraphProto& source, bool inputs, onnx::GraphProto& graph) const;
  absl::Status ExportWeights(const onnx::GraphProto& source, onnx::GraphProto& graph) const;
  void ExportQuantization(const onnx::GraphProto& source, onnx::GraphProto& graph) const;
  bool QuantizationIsUnchanged(const History& value) const;

  const Program& block_;
  const Program& original_;
  const ValueExporter* parent_;
  absl::flat_hash_map<std::string_view, History> by_name_;
  absl::flat_hash_map<std::string_view, History> by_source_name_;
};

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_VALUE_EXPORT_H_
