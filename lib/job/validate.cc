#include "lib/job/validate.h"

#include <functional>

#include "absl/container/flat_hash_set.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"

namespace preflight {
namespace {

absl::Status NotNegative(std::string_view field, int64_t number) {
  return number >= 0 ? absl::OkStatus() : Error(field, " is ", number, ", and cannot be negative");
}

absl::Status ValidateTable(const Table& table) {
  if (table.name().empty()) return Error("it has no name");
  RETURN_IF_ERROR(NotNegative("rows", table.rows()));
  return NotNegative("dim", table.dim());
}

// For a list whose elements have unique names.
template <typename List, typename Name, typename Check>
absl::Status ValidateList(std::string_view field, const List& list, Name name_of, Check check) {
  absl::flat_hash_set<std::string_view> names;
  names.reserve(list.size());
  for (int i = 0; i < list.size(); ++i) {
    const std::string& name = std::invoke(name_of, list[i]);
    absl::Status status = check(list[i]);
    if (status.ok() && !names.insert(name).second)
      status = Error("an earlier one has the same name, and two never blend");
    if (!status.ok()) return At(absl::StrCat(field, "[", i, "] ", Quoted(name)), status);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateBuffer(const Buffer& buffer) {
  if (buffer.id().empty()) return Error("it has no id");
  if (!buffer.has_lower() || !buffer.has_upper()) return Error("it needs both lower and upper");
  RETURN_IF_ERROR(NotNegative("lower", buffer.lower()));
  RETURN_IF_ERROR(NotNegative("size", buffer.size()));
  RETURN_IF_ERROR(NotNegative("offset", buffer.offset()));
  if (buffer.upper() < buffer.lower())
    return Error("upper (", buffer.upper(), ") is before lower (", buffer.lower(), ")");
  if (buffer.has_alignment() && buffer.alignment() < 1)
    return Error("alignment is ", buffer.alignment(), ", but must be at least 1");
  if (buffer.pinned() && !buffer.has_offset()) return Error("it is pinned, but has no offset");
  int64_t free_from = buffer.lower();
  for (const Buffer::Gap& gap : buffer.gaps()) {
    if (gap.lower() < free_from || gap.upper() < gap.lower() || gap.upper() > buffer.upper()) {
      return Error("the gap ", gap.lower(), "-", gap.upper(),
                   " is outside the lifetime, or not after the gap before it");
    }
    if (gap.held_from() < 0 || gap.held_to() < gap.held_from() || gap.held_to() > buffer.size()) {
      return Error("the bytes ", gap.held_from(), ":", gap.held_to(), " that a gap holds are not bytes of the buffer");
    }
    free_from = gap.upper();
  }
  return absl::OkStatus();
}

absl::Status ValidateSections(const Job& job) {
  RETURN_IF_ERROR(ValidateList("memory_plan.buffers", job.memory_plan().buffers(), &Buffer::id, ValidateBuffer));
  RETURN_IF_ERROR(ValidateList("tables", job.tables(), &Table::name, ValidateTable));
  RETURN_IF_ERROR(ValidateList("gather_cases", job.gather_cases(), &GatherCase::name, [](const GatherCase& one) {
    return one.name().empty() ? Error("it has no name") : absl::OkStatus();
  }));
  RETURN_IF_ERROR(NotNegative("cluster.world_size", job.cluster().world_size()));
  return NotNegative("cluster.local_world_size", job.cluster().local_world_size());
}

}  // namespace preflight
