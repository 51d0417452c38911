#include "lib/formats/onnx/skeleton.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "lib/base/status.h"
#include "lib/base/wire.h"

namespace preflight::onnx_format {
namespace {

using google::protobuf::Descriptor;
using onnx::TensorProto;

// All content longer than this is stubbed, and a stub is longer than this. So a file cannot forge one, and the walk
// that puts content back meets every stub, although it does not look into short messages.
constexpr int64_t kLargeBytes = 256;
constexpr int kMaxDepth = 100;

bool HoldsContent(int64_t field) {
  return field == TensorProto::kRawDataFieldNumber || field == TensorProto::kFloatDataFieldNumber ||
         field == TensorProto::kDoubleDataFieldNumber || field == TensorProto::kInt32DataFieldNumber ||
         field == TensorProto::kInt64DataFieldNumber || field == TensorProto::kUint64DataFieldNumber;
}

Payload DecodeStub(std::string_view stub) {
  Payload payload;
  std::memcpy(&payload, stub.data(), sizeof(payload));
  return payload;
}

// Literal bytes, and then a range of the source file.
struct Piece {
  std::string bytes;
  ByteRange content;
  bool open = true;  // More bytes may be appended.
};

// Copies a message as a list of pieces, turning content into stubs or stubs into content.
class Rewriter {
 public:
  enum class Direction : uint8_t { kToStubs, kToContent };

  Rewriter(const InputFile& file, Direction direction) : wire_(file), direction_(direction) {}

  std::vector<Piece>& pieces() { return pieces_; }
  int64_t size() const { return size_; }

  absl::Status Rewrite(const Descriptor& type, ByteRange message, int depth = 0) {
    if (depth > kMaxDepth) return Error("byte ", message.offset, ": messages nest more than ", kMaxDepth, " deep");
    if (&type == TensorProto::descriptor()) return RewriteTensor(message);
    for (int64_t at = message.offset; at < message.end();) {
      ASSIGN_OR_RETURN(const WireField field, wire_.FieldAt(at, message.end()));
      at = field.whole.end();
      const auto* known = field.content.length > kLargeBytes ? type.FindFieldByNumber(field.number) : nullptr;
      if (known == nullptr || known->message_type() == nullptr) {
        RETURN_IF_ERROR(Keep(field.whole));
        continue;
      }
      const size_t header = pieces_.size();
      pieces_.push_back({.open = false});
      const int64_t before = size_;
      RETURN_IF_ERROR(Rewrite(*known->message_type(), field.content, depth + 1));
      pieces_[header].bytes = DelimitedHeader(field.number, size_ - before);
      size_ += std::ssize(pieces_[header].bytes);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RewriteTensor(ByteRange tensor) {
    WireField content;
    int contents = 0;
    bool has_large_raw_data = false;
    for (int64_t at = tensor.offset; at < tensor.end();) {
      ASSIGN_OR_RETURN(const WireField field, wire_.FieldAt(at, tensor.end()));
      at = field.whole.end();
      if (!HoldsContent(field.number)) continue;
      ++contents;
      content = field;
      has_large_raw_data |= field.number == TensorProto::kRawDataFieldNumber && field.content.length > kLargeBytes;
    }
    if (contents > 1 && has_large_raw_data) return Error("byte ", tensor.offset, ": a tensor has its content twice");
    const bool to_stubs = direction_ == Direction::kToStubs;
    if (contents != 1 || !(to_stubs ? content.content.length > kLargeBytes : has_large_raw_data)) return Keep(tensor);

    RETURN_IF_ERROR(Keep({tensor.offset, content.whole.offset - tensor.offset}));
    if (to_stubs) {
      const Payload payload = {content.number, content.content};
      std::string stub(kLargeBytes + 1, '\0');
      std::memcpy(stub.data(), &payload, sizeof(payload));
      Append(DelimitedHeader(TensorProto::kRawDataFieldNumber, std::ssize(stub)) + stub);
    } else {
      ASSIGN_OR_RETURN(const std::string_view stub, wire_.Bytes(content.content));
      const Payload payload = DecodeStub(stub);
      Append(DelimitedHeader(payload.field, payload.range.length));
      pieces_.back().content = payload.range;
      pieces_.back().open = false;
      size_ += payload.range.length;
    }
    return Keep({content.whole.end(), tensor.end() - content.whole.end()});
  }

  absl::Status Keep(ByteRange range) {
    ASSIGN_OR_RETURN(const std::string_view bytes, wire_.Bytes(range));
    Append(bytes);
    if (direction_ == Direction::kToContent || size_ <= kMaxInMemoryBytes) return absl::OkStatus();
    return Error("the model is over 2 GiB even without its weights");
  }

  void Append(std::string_view bytes) {
    if (pieces_.empty() || !pieces_.back().open) pieces_.emplace_back();
    pieces_.back().bytes += bytes;
    size_ += std::ssize(bytes);
  }

  WireReader wire_;
  const Direction direction_;
  std::vector<Piece> pieces_;
  int64_t size_ = 0;
};

class TensorWalk {
 public:
  using Visitor = absl::FunctionRef<void(TensorProto&, onnx::SparseTensorProto*)>;
  explicit TensorWalk(Visitor visit) : visit_(visit) {}

  template <typename Part>
  void Walk(google::protobuf::RepeatedPtrField<Part>* parts) {
    for (Part& part : *parts) Walk(&part);
  }
  void Walk(TensorProto* tensor) { visit_(*tensor, nullptr); }
  void Walk(onnx::SparseTensorProto* sparse) {
    if (sparse->has_values()) visit_(*sparse->mutable_values(), sparse);
    if (sparse->has_indices()) visit_(*sparse->mutable_indices(), sparse);
  }
  void Walk(onnx::AttributeProto* attribute) {
    if (attribute->has_t()) Walk(attribute->mutable_t());
    if (attribute->has_g()) Walk(attribute->mutable_g());
    if (attribute->has_sparse_tensor()) Walk(attribute->mutable_sparse_tensor());
    Walk(attribute->mutable_tensors());
    Walk(attribute->mutable_graphs());
    Walk(attribute->mutable_sparse_tensors());
  }
  void Walk(onnx::NodeProto* node) { Walk(node->mutable_attribute()); }
  void Walk(onnx::GraphProto* graph) {
    Walk(graph->mutable_initializer());
    Walk(graph->mutable_sparse_initializer());
    Walk(graph->mutable_node());
  }
  void Walk(onnx::TrainingInfoProto* training) {
    if (training->has_initialization()) Walk(training->mutable_initialization());
    if (training->has_algorithm()) Walk(training->mutable_algorithm());
  }
  void Walk(onnx::FunctionProto* function) {
    Walk(function->mutable_attribute_proto());
    Walk(function->mutable_node());
  }

 private:
  Visitor visit_;
};

}  // namespace

absl::Status ReadSkeleton(const InputFile& file, onnx::ModelProto& skeleton) {
  Rewriter rewriter(file, Rewriter::Direction::kToStubs);
  RETURN_IF_ERROR(rewriter.Rewrite(*onnx::ModelProto::descriptor(), file.whole()));
  std::string bytes;
  bytes.reserve(rewriter.size());
  for (const Piece& piece : std::exchange(rewriter.pieces(), {})) bytes += piece.bytes;
  if (!skeleton.ParseFromString(bytes)) return Error("it is damaged, nested over 100 deep, or not an ONNX model");
  return absl::OkStatus();
}

std::optional<Payload> StubbedPayload(const TensorProto& tensor) {
  if (std::ssize(tensor.raw_data()) <= kLargeBytes) return std::nullopt;
  return DecodeStub(tensor.raw_data());
}

absl::Status WriteModel(const onnx::ModelProto& skeleton, const InputFile& source, OutputFile& output) {
  if (skeleton.ByteSizeLong() > kMaxInMemoryBytes) return Error("the model is over 2 GiB even without its weights");
  const InputFile stubbed = InputFile::FromBytes("the model", skeleton.SerializeAsString());
  Rewriter rewriter(stubbed, Rewriter::Direction::kToContent);
  RETURN_IF_ERROR(rewriter.Rewrite(*onnx::ModelProto::descriptor(), stubbed.whole()));
  if (rewriter.size() > kMaxInMemoryBytes && source.size() <= kMaxInMemoryBytes) {
    return Error("the model would grow past the 2 GiB that ONNX can load; save the source with external data");
  }
  std::string pending;
  for (const Piece& piece : rewriter.pieces()) {
    pending += piece.bytes;
    if (piece.content.length == 0) continue;
    RETURN_IF_ERROR(output.Write(std::exchange(pending, {})));
    RETURN_IF_ERROR(output.Copy(source, piece.content));
  }
  return output.Write(pending);
}

void ForEachTensor(onnx::ModelProto& model, TensorWalk::Visitor visit) {
  TensorWalk walk(visit);
  if (model.has_graph()) walk.Walk(model.mutable_graph());
  walk.Walk(model.mutable_training_info());
  walk.Walk(model.mutable_functions());
}

}  // namespace preflight::onnx_format
