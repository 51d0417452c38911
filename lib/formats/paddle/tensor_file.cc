#include "lib/formats/paddle/tensor_file.h"

#include "lib/base/checked.h"
#include "lib/formats/paddle/byte_cursor.h"
#include "lib/formats/paddle/desc_values.h"
#include "lib/program/value.h"

namespace preflight::paddle_format {
namespace {

absl::Status ReadVersion(ByteCursor& cursor) {
  const int64_t start = cursor.offset();
  ASSIGN_OR_RETURN(const uint64_t version, cursor.ReadNumber(4));
  return version == 0 ? absl::OkStatus() : Error("byte ", start, ": this is not a tensor as Paddle saves it");
}

// A version, the offsets of sequences by level, another version, a TensorDesc, and the elements.
absl::StatusOr<StoredTensor> ReadTensor(ByteCursor& cursor) {
  constexpr uint64_t kMostLevels = 64;
  constexpr uint64_t kLongestDesc = 4096;
  const int64_t start = cursor.offset();
  absl::Status damaged = Error("byte ", start, ": the tensor's header is damaged, or its type is unknown");
  RETURN_IF_ERROR(ReadVersion(cursor));
  ASSIGN_OR_RETURN(const uint64_t levels, cursor.ReadNumber(8));
  if (levels > kMostLevels) return damaged;
  for (uint64_t level = 0; level < levels; ++level) {
    ASSIGN_OR_RETURN(const uint64_t length, cursor.ReadNumber(8));
    RETURN_IF_ERROR(cursor.Skip(length).status());
  }
  RETURN_IF_ERROR(ReadVersion(cursor));
  ASSIGN_OR_RETURN(const uint64_t desc_length, cursor.ReadNumber(4));
  if (desc_length > kLongestDesc) return damaged;
  ASSIGN_OR_RETURN(const std::string desc_bytes, cursor.Read(desc_length));
  TensorDesc desc;
  if (!desc.ParseFromString(desc_bytes) || !desc.has_element()) return damaged;

  std::optional<int64_t> elements = 1;
  for (const int64_t dim : desc.dims()) elements = dim < 0 ? std::nullopt : CheckedMultiply(elements, dim);
  const int width = BitsPerElement(ToDType(desc.element())) / 8;
  const std::optional<int64_t> bytes = CheckedMultiply(elements, width);
  if (!elements || !bytes || width == 0) return damaged;
  ASSIGN_OR_RETURN(const ByteRange content, cursor.Skip(*bytes));
  return StoredTensor{{start, content.end() - start}, content, *elements};
}

}  // namespace

absl::StatusOr<std::vector<StoredTensor>> ListTensors(const InputFile& file) {
  std::vector<StoredTensor> tensors;
  for (ByteCursor cursor(file); !cursor.done();) {
    ASSIGN_OR_RETURN(tensors.emplace_back(), ReadTensor(cursor));
  }
  return tensors;
}

}  // namespace preflight::paddle_format
