#include "lib/job/results.h"

#include <algorithm>
#include <array>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/strings/str_cat.h"
#include "lib/base/checksum.h"
#include "lib/program/edit.h"

namespace preflight {
namespace {

constexpr std::string_view kPlanner = "buf-liveness";
constexpr std::array<std::string_view, 4> kSubjectNames = {"", "source", "program", "memory_plan"};

// Computes each digest at most once.
class Freshness {
 public:
  explicit Freshness(Job& job) : job_(job) {}

  // A digest of a subject that this release does not know cannot be vouched for.
  bool IsCurrent(std::string_view digest) {
    const auto* name = std::ranges::find(kSubjectNames, digest.substr(0, digest.find(':')));
    if (name == kSubjectNames.end()) return false;
    const auto subject = static_cast<Subject>(name - kSubjectNames.begin());
    if (!digests_.contains(subject)) digests_[subject] = DigestOf(subject, job_);
    return digests_[subject] == digest;
  }

 private:
  Job& job_;
  absl::btree_map<Subject, std::string> digests_;
};

}  // namespace

bool KeepProblemOnly(MemoryPlan& plan) {
  const bool by_hand = plan.digest().empty();
  for (Buffer& buffer : *plan.mutable_buffers()) {
    buffer.clear_at_peak();
    if (by_hand && buffer.has_offset()) buffer.set_pinned(true);
    if (!buffer.pinned()) buffer.clear_offset();
  }
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  MemoryPlan::GetReflection()->ListFields(plan, &fields);
  std::erase_if(fields, [](const auto* field) {
    return field->number() == MemoryPlan::kBuffersFieldNumber || field->number() == MemoryPlan::kCsvColumnsFieldNumber;
  });
  for (const auto* field : fields) MemoryPlan::GetReflection()->ClearField(&plan, field);
  return !fields.empty();
}

std::string DigestOf(Subject subject, Job& job) {
  if (subject == Subject::kNothing) return "";
  Hasher hasher;
  if (subject == Subject::kSource) {
    hasher.Add(job.program().source().checksum());
    for (const Source::DataFile& file : job.program().source().data_files()) hasher.Add(file.checksum());
  } else {
    hasher.Add(job.program().SerializeAsString());
  }
  if (subject == Subject::kMemoryPlan && job.has_memory_plan()) {
    const std::string own = std::exchange(*job.mutable_memory_plan()->mutable_digest(), "");
    hasher.Add(job.memory_plan().SerializeAsString());
    job.mutable_memory_plan()->set_digest(own);
  }
  return absl::StrCat(kSubjectNames[static_cast<size_t>(subject)], ":", hasher.Hex());
}

std::vector<Finding> DropStaleResults(std::string_view running_tool, Job& job) {
  Freshness freshness(job);
  absl::btree_set<std::string> stale_tools;
  EraseIf(*job.mutable_findings(), [&](const Finding& finding) {
    if (freshness.IsCurrent(finding.digest())) return false;
    stale_tools.insert(finding.tool());
    return true;
  });
  // A copy, since computing the digest takes it out of the plan for a moment.
  const std::string plan_digest = job.memory_plan().digest();
  // The planner replaces any plan, and may be asked to check one that it did not make.
  if (job.has_memory_plan() && running_tool != kPlanner &&
      (!plan_digest.starts_with("memory_plan:") || !freshness.IsCurrent(plan_digest))) {
    if (job.has_program() || KeepProblemOnly(*job.mutable_memory_plan())) stale_tools.emplace(kPlanner);
    if (job.has_program()) job.clear_memory_plan();
  }

  stale_tools.erase(running_tool);
  std::vector<Finding> notes;
  for (const std::string& tool : stale_tools) {
    // The note is that tool's, so that it goes when the tool runs again, and not before.
    Finding& note = *job.add_findings();
    note.set_severity(Finding::NOTE);
    note.set_tool(tool);
    note.set_code("stale-result");
    note.set_message(absl::StrCat(tool == kPlanner ? "the memory_plan" : "what this tool found",
                                  " is stale and was dropped, because the Job has changed since"));
    notes.push_back(note);
  }
  return notes;
}

std::vector<Finding> ReplaceFindings(std::string_view tool, Subject subject, absl::Span<const Finding> findings,
                                     Job& job) {
  const bool has_digest = subject == Subject::kMemoryPlan || !findings.empty();
  const std::string digest = has_digest ? DigestOf(subject, job) : "";
  if (subject == Subject::kMemoryPlan) job.mutable_memory_plan()->set_digest(digest);
  std::vector<Finding> stamped(findings.begin(), findings.end());
  for (Finding& finding : stamped) {
    finding.set_tool(tool);
    finding.set_digest(digest);
  }
  EraseIf(*job.mutable_findings(), [&](const Finding& finding) { return finding.tool() == tool; });
  job.mutable_findings()->Add(stamped.begin(), stamped.end());
  return stamped;
}

}  // namespace preflight
