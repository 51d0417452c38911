#ifndef LIB_FSDP_SIMULATION_RANK_H_
#define LIB_FSDP_SIMULATION_RANK_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lib/fsdp/simulation/model.h"
#include "lib/fsdp/simulation/program_builder.h"
#include "proto/job.pb.h"

namespace preflight::fsdp {

// The names of the values that share one storage. Empty for none.
using Names = std::vector<std::string>;

// What one rank has of one parameter, by its names in the rank's program.
struct Holding {
  std::string shard;
  std::string whole;  // Empty while it is sharded.
  Names gradient;     // A whole one that has not been reduced.
  std::string gradient_shard;
};

// Writes down what FSDP does on one rank, three ways: as ops, as events, and as collectives.
class Rank {
 public:
  // `job` gets the program, the events and the schedule.
  Rank(const Model& model, Job& job);

  ProgramBuilder& builder() { return builder_; }
  Holding& operator[](int weight) { return holdings_[weight]; }
  // What is done from now on belongs to this pass.
  void Begin(Op::Role pass) { pass_ = pass; }

  // A value that is named after the unit. `gradient_of` is a parameter, or kNone.
  std::string NewBuffer(int unit, std::string_view what, DType type, int64_t elements, int gradient_of = kNone);
  // An op of the domain "fsdp".
  Op& Run(std::string_view type, int unit, const Names& inputs, const Names& outputs);
  // An op that holds the values until now, and frees them. `names` is left empty.
  void Drop(std::string_view type, int unit, Names& names);
  // Copies a buffer into one of another type, and frees it.
  void Cast(int unit, DType type, int64_t elements, int gradient_of, Names& buffer);
  // Adds `more` into `sum` and frees it, or makes it the sum if there is none.
  void Accumulate(int unit, Names more, Names& sum);
  // Makes a reduced gradient the shard of these parameters, or adds it to the one that they have.
  void KeepGradientShard(int unit, const std::vector<int>& weights, Names reduced);

  void Issue(FsdpSchedule::Collective::Kind kind, int unit, DType type, int64_t shard_elements);

  // `subject` is the parameter, the buffer or the marker, as the kind says.
  FsdpEvent& Log(FsdpEvent::Kind kind, int unit, std::string_view subject, std::string_view stream = "");
  void LogEach(FsdpEvent::Kind kind, int unit, const std::vector<int>& weights, std::string_view stream = "");
  // Returns the marker.
  std::string Record(int unit, std::string_view stream);
  void WaitForStream(int unit, std::string_view waiter, std::string_view awaited);

 private:
  void DeclareShards(int unit);

  const Model& model_;
  Job& job_;
  ProgramBuilder builder_;
  std::vector<Holding> holdings_;
  Op::Role pass_ = Op::FORWARD;
  int markers_ = 0;
};

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_SIMULATION_RANK_H_
