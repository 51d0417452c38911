// The libraries' headers that nearly every file of lib/ and tools/ reads. They are compiled once.
#ifndef TOOLS_BUILD_COMMON_INCLUDES_H_
#define TOOLS_BUILD_COMMON_INCLUDES_H_

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/generated_message_tctable_decl.h"
#include "google/protobuf/message.h"
#include "re2/re2.h"

#endif  // TOOLS_BUILD_COMMON_INCLUDES_H_
