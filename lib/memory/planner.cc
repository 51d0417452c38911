#include "lib/memory/planner.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/formats/formats.h"
#include "lib/job/results.h"
#include "lib/memory/arena.h"
#include "lib/program/value.h"

namespace preflight {
namespace {

constexpr int64_t kProgramAlignment = 64;

absl::Status SetShapes(const PlanOptions& options, Program& program) {
  if (options.shapes.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  for (const auto& [name, dims] : options.shapes) {
    bool found = false;
    for (const ValueNode& value : index.values()) {
      if (value.name != name) continue;
      if (!value.declared() || value.facts->has_data()) {
        return Error("--shape: ", Quoted(name), value.declared() ? " has data of a fixed shape" : " has no dtype");
      }
      Editable(*value.facts, program).set_shape(absl::StrCat("[", absl::StrJoin(dims, ", "), "]"));
      found = true;
    }
    if (!found) return Error("--shape: the program has no value ", Quoted(name), index.SuggestName(kOutermost, name));
  }
  return absl::OkStatus();
}

// Everything that --dim can name: each symbol, and each expression as a whole.
Symbols DimNames(Program& program) {
  Symbols names;
  absl::flat_hash_set<std::string_view> seen;
  ForEachBlock(program, [&](Program& block) {
    for (const Value& value : block.values()) {
      if (!value.size_bytes().empty()) EvaluateDim(value.size_bytes(), {}, &names).IgnoreError();
      if (value.shape().empty() || !seen.insert(value.shape()).second) continue;
      for (const std::string_view dim : SplitShape(value.shape()).value_or(std::vector<std::string_view>())) {
        if (!EvaluateDim(dim, {}, &names).value_or(std::nullopt) && dim != kUnknownDim) names.insert(NameFromDim(dim));
      }
    }
  });
  return names;
}

void RecordDims(const DimSizes& dims, const Symbols& names, MemoryPlan& plan, Findings& findings) {
  for (const auto& [name, size] : dims) {
    if (!names.contains(name)) {
      findings.Warning("unused-dim", "there is no symbolic dimension ", Quoted(name),
                       DidYouMean(name, std::vector<std::string_view>(names.begin(), names.end())));
      continue;
    }
    MemoryPlan::Dimension& dim = *plan.add_dims();
    dim.set_name(name);
    dim.set_size(size);
  }
}

void ReportUnknownSizes(const MemoryPlan& plan, std::string_view advice, Findings& findings) {
  constexpr size_t kMostNamed = 12;
  std::vector<std::string> unknown;
  for (const Buffer& buffer : plan.buffers()) {
    if (!buffer.has_size()) unknown.push_back(buffer.id());
  }
  if (unknown.empty()) return;
  findings.Error("unknown-size", "no size is known for ", QuotedList(unknown, kMostNamed), advice);
}

// The inputs' own symbols come first, since binding those usually settles the rest.
std::string AdviceFor(const ProgramIndex& index, const DimSizes& dims, const Symbols& unbound) {
  Symbols of_inputs;
  for (const std::string& name : index.program().inputs()) {
    SizeInBytes(*index.values()[index.Find(kOutermost, name)].facts, dims, &of_inputs).IgnoreError();
  }
  const Symbols& wanted = of_inputs.empty() ? unbound : of_inputs;
  if (wanted.empty()) return "; give the shape of the first with --shape=NAME=2x3x4";
  return absl::StrCat("; give ", QuotedList(std::vector<std::string>(wanted.begin(), wanted.end())),
                      " with --dim=NAME=N");
}

FreePolicy ChoosePolicy(const PlanOptions& options, const ProgramIndex& index, Findings& findings) {
  const bool eager = index.program().eager();
  const FreePolicy policy = options.free.value_or(eager ? FreePolicy::kEager : FreePolicy::kLastUse);
  if (policy == FreePolicy::kLastUse || eager || std::ranges::any_of(index.mentions(), &Mention::frees)) return policy;
  findings.Warning("no-recorded-frees", "the program does not say when it frees buffers, so each dies at its last use");
  return FreePolicy::kLastUse;
}

absl::Status PlanProgram(const PlanOptions& options, const Program& original, MemoryPlan& plan, Findings& findings) {
  google::protobuf::Arena arena;
  Program& program = *google::protobuf::Arena::Create<Program>(&arena, original);
  RecordDims(options.dims, DimNames(program), plan, findings);
  if (!program.training().empty())
    findings.Note("training-not-counted", "the plan is for the program without its training code");
  RETURN_IF_ERROR(SetShapes(options, program));
  RETURN_IF_ERROR(SpecializeProgram(options.dims, program, findings));

  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  ASSIGN_OR_RETURN(const Timeline timeline, Timeline::Build(index));
  Symbols unbound;
  RETURN_IF_ERROR(FindBuffers(index, timeline, ChoosePolicy(options, index, findings), options.dims, plan, unbound));
  ReportUnknownSizes(plan, AdviceFor(index, options.dims, unbound), findings);
  RETURN_IF_ERROR(PlanArena(options.limits, plan, findings));
  if (plan.has_peak_step() && !index.ops().empty()) plan.set_peak_op(index.DescribeOp(timeline.OpAt(plan.peak_step())));
  return absl::OkStatus();
}

}  // namespace

absl::Status PlanMemory(const PlanOptions& options, Job& job, Findings& findings) {
  if (!job.has_program() && !job.has_memory_plan())
    return Error("the Job has neither a program nor buffers in a memory_plan");
  if (!job.has_program() && !options.shapes.empty()) return Error("--shape needs a program");
  if (job.has_program()) job.clear_memory_plan();
  MemoryPlan& plan = *job.mutable_memory_plan();
  KeepProblemOnly(plan);
  plan.set_alignment_bytes(options.alignment.value_or(job.has_program() ? kProgramAlignment : 1));
  if (options.budget) plan.set_budget_bytes(*options.budget);
  if (options.reserve) plan.set_reserve_bytes(*options.reserve);
  if (job.has_program()) return PlanProgram(options, job.program(), plan, findings);

  RecordDims(options.dims, {}, plan, findings);
  ReportUnknownSizes(plan, "", findings);
  return PlanArena(options.limits, plan, findings);
}

}  // namespace preflight
