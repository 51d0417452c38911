#ifndef LIB_FSDP_SIMULATION_UNITS_H_
#define LIB_FSDP_SIMULATION_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lib/fsdp/simulation/settings.h"
#include "lib/fsdp/simulation/step.h"

namespace preflight::fsdp {

inline constexpr int kRoot = 0;

struct Unit {
  std::string path;
  int parent = kNone;
  int depth = 0;
  std::vector<int> weights;
  int64_t elements = 0;
  int64_t flat_elements = 0;  // FSDP1: with the gaps that align parameters.
  int64_t shard_elements = 0;

  // `unit "layers.0"`, or `the root unit`.
  std::string Describe() const;
};

// The wrapped modules, as the names of the parameters show them.
class Units {
 public:
  Units(const Step& step, Settings& settings);

  // Each before those inside it.
  const std::vector<Unit>& all() const { return units_; }
  const Unit& operator[](int unit) const { return units_[unit]; }

  // The innermost unit that has the module, or the parameter of that name.
  int Around(std::string_view path) const;
  int Common(int a, int b) const;
  // A parameter that is tied across units counts for the innermost one around them all.
  int OfWeight(int weight) const { return of_weight_[weight]; }

 private:
  void Measure(const Step& step, const Settings& settings, Unit& unit) const;

  std::vector<Unit> units_;
  absl::flat_hash_map<std::string, int> by_path_;
  std::vector<int> of_weight_;
};

// FSDP2: the shape of each rank's part, with its padding, and its elements.
std::vector<int64_t> ShardDims(const Weight& weight, int shards);
int64_t ShardElements(const Weight& weight, int shards);

// A recording says which modules hold others, and are never called themselves.
bool IsNeverCalled(const Program& program, std::string_view path);

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_SIMULATION_UNITS_H_
