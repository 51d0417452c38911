#ifndef LIB_FORMATS_PADDLE_PICKLED_DICT_H_
#define LIB_FORMATS_PADDLE_PICKLED_DICT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/base/output_file.h"

namespace preflight::paddle_format {

// A Python pickle of a dictionary, whose keys can be changed. It is followed instruction by instruction, only to see
// where things are: nothing in it is built, imported or called.
class PickledDict {
 public:
  struct Entry {
    std::string key;
    ByteRange key_instruction;
    ByteRange content;           // If the value is an array: its elements.
    bool key_is_shared = false;  // The key's string is used elsewhere too, or comes from elsewhere.
  };

  // Reads protocols 2 to 5. A failure names the byte.
  static absl::StatusOr<PickledDict> Scan(const InputFile& file);

  const std::vector<Entry>& entries() const { return entries_; }

  // Copies `file`, with `keys[i]` as the key of entry `i`.
  absl::Status Write(const InputFile& file, const std::vector<std::string>& keys, OutputFile& output) const;

 private:
  friend class PickleScanner;

  std::vector<Entry> entries_;
  std::vector<ByteRange> frames_;  // These give lengths, which a new key changes, and a pickle is valid without them.
};

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_PICKLED_DICT_H_
