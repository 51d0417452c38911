#include "lib/job/binary_format.h"

#include <tuple>

#include "lib/base/status.h"
#include "lib/base/wire.h"
#include "lib/job/merge.h"

namespace preflight {
namespace {

constexpr int kMarkerField = 2047;

}  // namespace

absl::Status ParseBinaryJob(const InputFile& file, Job& job) {
  WireReader wire(file);
  bool has_fields = false;
  // Field by field, since protobuf would blend a second program into the first.
  for (int64_t at = 0; at < file.size();) {
    ASSIGN_OR_RETURN(const WireField field, wire.FieldAt(at, file.size()));
    at = field.whole.end();
    if (field.number == kMarkerField) continue;
    has_fields = true;
    ASSIGN_OR_RETURN(const std::string_view bytes, wire.Bytes(field.whole));
    const JobPart part(job);
    const absl::Status status = part->ParseFromString(bytes)
                                    ? MergeJob(*part, job)
                                    : Error("the field here is damaged, or nests over 100 deep");
    if (!status.ok()) return At(absl::StrCat("byte ", field.whole.offset), status);
  }
  return has_fields ? absl::OkStatus() : Error("the Job is cut off after its marker");
}

absl::StatusOr<std::string> PrintBinaryJob(const Job& job) {
  const size_t size = job.ByteSizeLong();
  if (size > kMaxInMemoryBytes) return Error("the Job is over protobuf's limit of 2 GiB");
  std::string bytes(kBinaryMarker);
  bytes.resize(kBinaryMarker.size() + size);
  std::ignore = job.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(&bytes[kBinaryMarker.size()]));
  return bytes;
}

}  // namespace preflight
