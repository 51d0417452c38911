#ifndef LIB_FORMATS_TORCH_ARCHIVE_H_
#define LIB_FORMATS_TORCH_ARCHIVE_H_

#include <array>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lib/formats/common/json.h"
#include "lib/formats/torch/zip_file.h"
#include "lib/job/findings.h"

namespace preflight::torch_format {

// The parts of a .pt2 archive that describe its model. The others, pickles included, are only ever copied.
struct Archive {
  // The parameters and buffers, or the constants.
  struct Store {
    std::string folder;
    std::string config_entry;
    Json config;
  };

  static absl::StatusOr<Archive> Open(const InputFile& file, Findings& findings);

  ZipFile zip;
  std::string model_entry;
  std::string samples_entry;
  Json model;
  std::array<Store, 2> stores;
  bool has_other_models = false;
};

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_ARCHIVE_H_
