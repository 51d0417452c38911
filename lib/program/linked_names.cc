#include "lib/program/linked_names.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "lib/base/wording.h"

namespace preflight {
namespace {

const std::string& OwnerOf(const Value& facts) {
  return facts.gradient_of().empty() ? facts.optimizer_state_of() : facts.gradient_of();
}

struct Link {
  ValueId value;
  ValueId owner;
  size_t at;      // Where the owner's name is spelt in the value's.
  bool by_force;  // The spelling is what links them.
};

std::vector<Link> FindLinks(const ProgramIndex& index) {
  std::vector<Link> links;
  for (ValueId id = 0; id < std::ssize(index.values()); ++id) {
    const ValueNode& value = index.values()[id];
    const std::string& owner = OwnerOf(*value.facts);
    if (owner.empty() || owner.size() >= value.name.size()) continue;
    const size_t marked = value.name.rfind(absl::StrCat(owner, kGradientMark));
    if (marked != std::string_view::npos) {
      links.push_back({id, index.Find(value.block, owner), marked, true});
    } else if (value.name.starts_with(owner) && absl::ascii_ispunct(value.name[owner.size()])) {
      links.push_back({id, index.Find(value.block, owner), 0, false});
    }
  }
  // The gradient of a gradient follows that, which has a shorter name.
  std::ranges::stable_sort(links, {}, [&](const Link& link) { return index.values()[link.value].name.size(); });
  return links;
}

}  // namespace

void CarryLinkedNames(const absl::flat_hash_set<std::string_view>& listed, const ProgramIndex& index, NewNames& names,
                      Findings& findings) {
  const std::vector<Link> links = FindLinks(index);
  if (links.empty()) return;
  const auto final_name = [&](ValueId id) {
    return names[id].empty() ? std::string(index.values()[id].name) : names[id];
  };

  // Two values that are merged have two gradients, and only one of those can have the name.
  absl::flat_hash_map<std::string, std::string_view> first_owner;
  for (const bool renamed : {false, true}) {
    for (const Link& link : links) {
      if (names[link.owner].empty() == renamed) continue;
      first_owner.try_emplace(final_name(link.owner), index.values()[link.owner].name);
    }
  }
  std::vector<std::string> carried;
  for (const auto& [id, owner, at, by_force] : links) {
    const std::string_view name = index.values()[id].name;
    const std::string_view owner_name = index.values()[owner].name;
    if (listed.contains(name) || (!by_force && !names[id].empty())) continue;
    if (names[owner].empty() || first_owner.try_emplace(names[owner], owner_name).first->second != owner_name) continue;
    std::string wanted = absl::StrCat(name.substr(0, at), names[owner], name.substr(at + owner_name.size()));
    if (wanted != names[id]) carried.emplace_back(name);
    names[id] = std::move(wanted);
  }
  if (carried.empty()) return;
  findings.Note("linked-names", "gradients and optimizer state are renamed with the values that they belong to: ",
                QuotedList(carried, 4));
}

}  // namespace preflight
