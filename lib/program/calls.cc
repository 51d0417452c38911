#include "lib/program/calls.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "lib/program/edit.h"
#include "lib/program/index.h"

namespace preflight {
namespace {

constexpr int64_t kMaxExpandedOps = 2'000'000;
constexpr int kMaxCallDepth = 100;

class Functions {
 public:
  explicit Functions(const Program& program) {
    for (const Function& function : program.functions()) {
      by_key_[{function.domain(), function.type(), function.overload()}] = &function;
    }
  }

  const Function* CalledBy(const Op& op) const {
    const auto found = by_key_.find(Key{op.domain(), op.type(), op.overload()});
    return found == by_key_.end() ? nullptr : found->second;
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;
  absl::flat_hash_map<Key, const Function*> by_key_;
};

// Finds what a block calls, and how many ops its calls expand to, without expanding them.
class CallGraph {
 public:
  explicit CallGraph(const Functions& functions) : functions_(functions) {}

  bool Reached(const Function& function) const { return expanded_ops_.contains(&function); }

  absl::StatusOr<int64_t> CountOps(const Program& block, int depth = 0) {
    int64_t count = depth > 0 ? block.ops_size() : 0;
    for (const Op& op : block.ops()) {
      for (const Program& nested : op.blocks()) {
        ASSIGN_OR_RETURN(const int64_t inside, CountOps(nested, depth));
        count += inside;
      }
      if (const Function* function = functions_.CalledBy(op)) {
        ASSIGN_OR_RETURN(const int64_t inside, CountCall(*function, depth + 1));
        count += inside;
      }
      count = std::min(count, kMaxExpandedOps + 1);
    }
    return count;
  }

 private:
  static constexpr int64_t kInProgress = -1;

  absl::StatusOr<int64_t> CountCall(const Function& function, int depth) {
    if (depth > kMaxCallDepth) return Error("functions call each other more than ", kMaxCallDepth, " deep");
    const auto [entry, is_new] = expanded_ops_.try_emplace(&function, kInProgress);
    if (!is_new && entry->second == kInProgress) return Error("function ", Quoted(function.type()), " calls itself");
    if (!is_new) return entry->second;
    ASSIGN_OR_RETURN(const int64_t count, CountOps(function.body(), depth));
    return expanded_ops_[&function] = count;
  }

  const Functions& functions_;
  absl::flat_hash_map<const Function*, int64_t> expanded_ops_;
};

const Attribute* Argument(const Op& call, const Function& function, const std::string& name) {
  for (const auto* attributes : {&call.attributes(), &function.default_attributes()}) {
    const auto found = std::ranges::find(*attributes, name, &Attribute::name);
    if (found != attributes->end()) return &*found;
  }
  return nullptr;
}

void FillIn(const Op& call, const Function& function, Op& op) {
  for (Attribute& attribute : *op.mutable_attributes()) {
    const Attribute* argument =
        attribute.has_from_caller() ? Argument(call, function, attribute.from_caller()) : nullptr;
    if (argument == nullptr) continue;
    const std::string name = attribute.name();
    attribute = *argument;
    attribute.set_name(name);
  }
  EraseIf(*op.mutable_attributes(), [](const Attribute& attribute) { return attribute.has_from_caller(); });
}

// An input that the call leaves out is left out wherever the body passes it on.
void OmitInputs(const Op& call, const Program& body, Op& op) {
  for (int i = 0; i < body.inputs_size(); ++i) {
    if (i < call.inputs_size() && !call.inputs(i).value().empty()) continue;
    for (Operand& operand : *op.mutable_inputs()) {
      if (operand.value() == body.inputs(i)) operand.clear_value();
    }
  }
}

void Expand(const Functions& functions, Program& block) {
  for (Op& call : *block.mutable_ops()) {
    const Function* function = functions.CalledBy(call);
    if (function != nullptr && call.blocks().empty()) {
      Program& body = *call.add_blocks() = function->body();
      call.set_control(Op::CALL);
      ForEachBlock(body, [&](Program& nested) {
        for (Op& op : *nested.mutable_ops()) {
          FillIn(call, *function, op);
          OmitInputs(call, body, op);
        }
      });
    }
    for (Program& nested : *call.mutable_blocks()) Expand(functions, nested);
  }
}

}  // namespace

absl::Status ExpandCalls(Program& program) {
  if (program.functions().empty()) return absl::OkStatus();
  const Functions functions(program);
  ASSIGN_OR_RETURN(const int64_t count, CallGraph(functions).CountOps(program));
  if (count > kMaxExpandedOps) return Error("the function calls expand to more than ", kMaxExpandedOps, " ops");

  // Inside its caller, a value that the body does not declare would be taken for an outer one of the same name.
  ASSIGN_OR_RETURN(const ProgramIndex index, ProgramIndex::Build(program));
  DeclareAllValues(index, program);
  Expand(functions, program);
  return absl::OkStatus();
}

void CollapseCalls(Program& program) {
  if (program.functions().empty()) return;
  const Functions functions(program);
  ForEachBlock(program, [&](Program& block) {
    for (Op& op : *block.mutable_ops()) {
      if (op.control() != Op::CALL || functions.CalledBy(op) == nullptr) continue;
      op.clear_control();
      op.clear_blocks();
    }
  });
}

void DropUncalledFunctions(Program& program) {
  const Functions functions(program);
  CallGraph calls(functions);
  bool complete = calls.CountOps(program).ok();
  for (const TrainingStage& stage : program.training()) {
    complete &= calls.CountOps(stage.algorithm()).ok() && calls.CountOps(stage.initialization()).ok();
  }
  if (complete)
    EraseIf(*program.mutable_functions(), [&](const Function& function) { return !calls.Reached(function); });
}

}  // namespace preflight
