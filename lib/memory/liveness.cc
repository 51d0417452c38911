#include "lib/memory/liveness.h"

#include <algorithm>
#include <numeric>

#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/memory/sharing.h"
#include "lib/program/edit.h"
#include "lib/program/value.h"

namespace preflight {
namespace {

// A buffer is as large as the largest of the values that own it.
absl::Status SetSize(const ProgramIndex& index, const Sharing& sharing, const DimSizes& sizes, Storage& storage,
                     Symbols& unbound) {
  storage.size = 0;
  for (const ValueId member : storage.members) {
    if (sharing.Borrows(member) && !sharing.Borrows(storage.members[0])) break;
    const ValueNode& value = index.values()[member];
    const absl::StatusOr<std::optional<int64_t>> size = SizeInBytes(*value.facts, sizes, &unbound);
    if (!size.ok()) return At("value " + Quoted(value.name), size.status());
    storage.size = storage.size && *size ? std::max(storage.size, *size) : std::nullopt;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Storage>> FindStorages(const ProgramIndex& index, const Timeline& timeline,
                                                  FreePolicy policy, const DimSizes& sizes, Symbols& unbound) {
  const Sharing sharing(index);
  const Lifetimes lifetimes(index, timeline, sharing, policy);
  std::vector<ValueId> values(index.values().size());
  std::iota(values.begin(), values.end(), 0);
  std::erase_if(values, [&](ValueId value) { return !lifetimes.Of(value).used(); });
  // The members of a buffer come together, with its owners first.
  std::ranges::stable_sort(values, {}, [&](ValueId value) {
    return std::tuple(lifetimes.Of(value).lower, sharing.BufferOf(value), sharing.Borrows(value));
  });

  std::vector<Storage> storages;
  storages.reserve(values.size());
  for (auto first = values.begin(); first != values.end();) {
    const auto end = std::find_if(first, values.end(),
                                  [&](ValueId value) { return sharing.BufferOf(value) != sharing.BufferOf(*first); });
    storages.push_back({.members = {first, end},
                        .lifetime = lifetimes.Of(*first),
                        .gaps = lifetimes.GapsOf(*first),
                        .persistent = sharing.Outlives(*first, kOutermost)});
    RETURN_IF_ERROR(SetSize(index, sharing, sizes, storages.back(), unbound));
    first = end;
  }
  return storages;
}

void AddBuffers(const ProgramIndex& index, absl::Span<const Storage> storages, MemoryPlan& plan) {
  FreshNames ids;
  for (const Storage& storage : storages) {
    Buffer& buffer = *plan.add_buffers();
    buffer.set_id(ids.Make(index.values()[storage.members[0]].name, "#"));
    buffer.set_lower(storage.lifetime.lower);
    buffer.set_upper(storage.lifetime.upper);
    buffer.set_persistent(storage.persistent);
    if (storage.size) buffer.set_size(*storage.size);
    for (const ValueId alias : absl::MakeSpan(storage.members).subspan(1))
      buffer.add_aliases(index.values()[alias].name);
    for (const Lifetime steps : storage.gaps) {
      Buffer::Gap& gap = *buffer.add_gaps();
      gap.set_lower(steps.lower);
      gap.set_upper(steps.upper);
    }
  }
}

}  // namespace preflight
