#ifndef LIB_FORMATS_PADDLE_WEIGHTS_H_
#define LIB_FORMATS_PADDLE_WEIGHTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "lib/base/input_file.h"
#include "lib/formats/common/source.h"
#include "lib/formats/paddle/pickled_dict.h"
#include "lib/job/findings.h"
#include "proto/program.pb.h"

namespace preflight::paddle_format {

// False for a reader, a scope and the like, which Paddle does not save even if they persist.
bool IsStoredTensor(const Value& value);

// The model's file name without ".pdmodel" or ".json". The files of its weights start with that.
std::string StemOf(const std::string& model_path);

// False for a name that would lead out of a folder.
bool IsFileName(std::string_view name);

// Under this key, a pickle says which of its entries are the parts of tensors that were too large for its protocol.
inline constexpr std::string_view kSplitTensorsKey = "UnpackBigParamInfor@@";

// The files of weights beside a Paddle program of either format.
class Weights {
 public:
  // Finds them, lists them in the program's source, and gives each weight its checksum.
  static absl::StatusOr<Weights> Attach(const InputFile& model, Program& program, Findings& findings);

  // Writes `model`, which is `program` in Paddle's format, and beside it the weights as `program` names them.
  absl::Status Export(std::string_view model, const Program& program, const Lineage& lineage,
                      const std::string& output_path, Findings& findings) const;

 private:
  enum class Layout : uint8_t {
    kCombined,  // Every persistent tensor, in the order of their names.
    kSingle,    // One tensor, in a file that has its name.
    kPickled,   // A dictionary by name.
  };

  struct File {
    Layout layout;
    std::string name;
    std::string suffix;  // What follows the model's stem in `name`, if it is named after the model.
    InputFile content;
    absl::btree_map<std::string, ByteRange> tensors;  // Of a combined file. Empty if it does not fit the program.
    PickledDict dict;
  };

  // For each persistent tensor of the new program, its name in the source. Empty for one that was added.
  using OldNames = absl::btree_map<std::string, std::string>;

  class Finder;
  class Writer;

  InputFile model_;
  std::vector<std::string> names_;  // Of the source's persistent tensors, in order.
  std::vector<File> files_;
};

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_WEIGHTS_H_
