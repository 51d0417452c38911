#include "lib/formats/paddle/pickled_dict.h"

#include <algorithm>
#include <array>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "lib/base/wording.h"
#include "lib/formats/paddle/byte_cursor.h"

namespace preflight::paddle_format {
namespace {

enum class Action : uint8_t { kPlain, kText, kBytes, kGlobal, kMark, kPut, kGet, kSetItems, kFrame, kStop };

constexpr int kToMark = -1;

struct Instruction {
  char code;
  Action action;
  int width;  // Of the argument, or of the length in front of it.
  int pops;
  int pushes;
};

constexpr auto kInstructions = std::to_array<Instruction>({
    {'\x80', Action::kPlain, 1, 0, 0},  // The protocol.
    {'\x95', Action::kFrame, 8, 0, 0},
    {'.', Action::kStop, 0, 0, 0},
    {'(', Action::kMark, 0, 0, 0},
    // None, truth values, numbers, and empty containers.
    {'N', Action::kPlain, 0, 0, 1},
    {'\x88', Action::kPlain, 0, 0, 1},
    {'\x89', Action::kPlain, 0, 0, 1},
    {'K', Action::kPlain, 1, 0, 1},
    {'M', Action::kPlain, 2, 0, 1},
    {'J', Action::kPlain, 4, 0, 1},
    {'G', Action::kPlain, 8, 0, 1},
    {'\x8A', Action::kBytes, 1, 0, 1},
    {'\x8B', Action::kBytes, 4, 0, 1},
    {')', Action::kPlain, 0, 0, 1},
    {']', Action::kPlain, 0, 0, 1},
    {'}', Action::kPlain, 0, 0, 1},
    {'\x8F', Action::kPlain, 0, 0, 1},
    // Strings of Python 3 and 2, and bytes.
    {'\x8C', Action::kText, 1, 0, 1},
    {'X', Action::kText, 4, 0, 1},
    {'\x8D', Action::kText, 8, 0, 1},
    {'U', Action::kText, 1, 0, 1},
    {'T', Action::kText, 4, 0, 1},
    {'C', Action::kBytes, 1, 0, 1},
    {'B', Action::kBytes, 4, 0, 1},
    {'\x8E', Action::kBytes, 8, 0, 1},
    {'\x96', Action::kBytes, 8, 0, 1},
    // Tuples, and additions to lists, sets and dictionaries.
    {'\x85', Action::kPlain, 0, 1, 1},
    {'\x86', Action::kPlain, 0, 2, 1},
    {'\x87', Action::kPlain, 0, 3, 1},
    {'t', Action::kPlain, 0, kToMark, 1},
    {'\x91', Action::kPlain, 0, kToMark, 1},
    {'a', Action::kPlain, 0, 1, 0},
    {'e', Action::kPlain, 0, kToMark, 0},
    {'\x90', Action::kPlain, 0, kToMark, 0},
    {'s', Action::kSetItems, 0, 2, 0},
    {'u', Action::kSetItems, 0, kToMark, 0},
    // What Python would import or call.
    {'c', Action::kGlobal, 0, 0, 1},
    {'\x93', Action::kPlain, 0, 2, 1},
    {'R', Action::kPlain, 0, 2, 1},
    {'\x81', Action::kPlain, 0, 2, 1},
    {'b', Action::kPlain, 0, 1, 0},
    // The memo.
    {'\x94', Action::kPut, 0, 0, 0},
    {'q', Action::kPut, 1, 0, 0},
    {'r', Action::kPut, 4, 0, 0},
    {'h', Action::kGet, 1, 0, 1},
    {'j', Action::kGet, 4, 0, 1},
});

}  // namespace

class PickleScanner {
 public:
  explicit PickleScanner(const InputFile& file) : file_(file), cursor_(file) {}

  absl::StatusOr<PickledDict> Scan() {
    while (true) {
      const int64_t start = cursor_.offset();
      ASSIGN_OR_RETURN(const std::string code, cursor_.Read(1));
      const auto* instruction = std::ranges::find(kInstructions, code[0], &Instruction::code);
      if (instruction == kInstructions.end()) return Error("byte ", start, ": this is not a pickle as Paddle saves it");
      if (instruction->action == Action::kStop) break;
      RETURN_IF_ERROR(Follow(*instruction, start));
    }
    for (PickledDict::Entry& entry : dict_.entries_)
      entry.key_is_shared |= fetched_.contains(entry.key_instruction.offset);
    return std::move(dict_);
  }

 private:
  struct Object {
    ByteRange instruction;
    ByteRange content;  // Its own, or that of what it was made from.
    bool is_text = false;
    bool is_fetched = false;
  };

  absl::StatusOr<std::vector<Object>> Pop(int count, int64_t start) {
    const size_t floor = marks_.empty() ? 0 : marks_.back();
    if (count == kToMark ? marks_.empty() : stack_.size() < floor + count)
      return Error("byte ", start, ": the pickle is damaged");
    const size_t first = count == kToMark ? floor : stack_.size() - count;
    if (count == kToMark) marks_.pop_back();
    std::vector<Object> popped(stack_.begin() + static_cast<int64_t>(first), stack_.end());
    stack_.resize(first);
    return popped;
  }

  absl::Status SkipLine() {
    for (std::string byte; byte != "\n";) {
      ASSIGN_OR_RETURN(byte, cursor_.Read(1));
    }
    return absl::OkStatus();
  }

  absl::Status AddEntries(const std::vector<Object>& items) {
    constexpr int64_t kLongestKey = 1 << 16;
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      if (!items[i].is_text || items[i].content.length > kLongestKey) continue;
      ASSIGN_OR_RETURN(std::string key, file_.Read(items[i].content));
      dict_.entries_.push_back({std::move(key), items[i].instruction, items[i + 1].content, items[i].is_fetched});
    }
    return absl::OkStatus();
  }

  absl::Status Follow(const Instruction& instruction, int64_t start) {
    ASSIGN_OR_RETURN(const uint64_t argument, cursor_.ReadNumber(instruction.width));
    ASSIGN_OR_RETURN(const std::vector<Object> popped, Pop(instruction.pops, start));
    Object made;
    switch (instruction.action) {
      case Action::kText:
      case Action::kBytes: {
        ASSIGN_OR_RETURN(made.content, cursor_.Skip(argument));
        made.is_text = instruction.action == Action::kText;
        break;
      }
      case Action::kGlobal:
        RETURN_IF_ERROR(SkipLine());
        RETURN_IF_ERROR(SkipLine());
        break;
      case Action::kMark:
        marks_.push_back(stack_.size());
        break;
      case Action::kPut:
        if (!stack_.empty()) memo_[instruction.width == 0 ? memo_.size() : argument] = stack_.back();
        break;
      case Action::kGet:
        made = memo_[argument];
        made.is_fetched = true;
        fetched_.insert(made.instruction.offset);
        break;
      case Action::kSetItems:
        if (stack_.size() == 1) RETURN_IF_ERROR(AddEntries(popped));
        break;
      case Action::kFrame:
        dict_.frames_.push_back({start, cursor_.offset() - start});
        break;
      default:
        break;
    }
    made.instruction = {start, cursor_.offset() - start};
    if (instruction.pushes > 0) stack_.push_back(made);
    // An array's state ends with its elements. Protocol 2 spells those as a text and then the name of its encoding.
    const bool is_encoded = popped.size() == 2 && popped[0].is_text && popped[1].is_text;
    if (!popped.empty() && !stack_.empty())
      stack_.back().content = (is_encoded ? popped.front() : popped.back()).content;
    return absl::OkStatus();
  }

  const InputFile& file_;
  ByteCursor cursor_;
  std::vector<Object> stack_;
  std::vector<size_t> marks_;
  absl::flat_hash_map<uint64_t, Object> memo_;
  absl::flat_hash_set<int64_t> fetched_;  // Where the objects that were taken from the memo were made.
  PickledDict dict_;
};

absl::StatusOr<PickledDict> PickledDict::Scan(const InputFile& file) { return PickleScanner(file).Scan(); }

absl::Status PickledDict::Write(const InputFile& file, const std::vector<std::string>& keys, OutputFile& output) const {
  absl::btree_map<ByteRange, std::string> replacements;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (keys[i] == entries_[i].key) continue;
    if (entries_[i].key_is_shared) return Error("the name ", Quoted(entries_[i].key), " is more than a key in it");
    const auto length = static_cast<uint32_t>(keys[i].size());
    replacements[entries_[i].key_instruction] =
        absl::StrCat("X", std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)), keys[i]);
  }
  if (!replacements.empty()) {
    for (const ByteRange frame : frames_) replacements[frame];
  }
  int64_t copied = 0;
  for (const auto& [range, replacement] : replacements) {
    RETURN_IF_ERROR(output.Copy(file, {copied, range.offset - copied}));
    RETURN_IF_ERROR(output.Write(replacement));
    copied = range.end();
  }
  return output.Copy(file, {copied, file.size() - copied});
}

}  // namespace preflight::paddle_format
