#ifndef LIB_JOB_MERGE_H_
#define LIB_JOB_MERGE_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace preflight {

inline constexpr int kFormatVersion = 1;

// Fails, with advice, for a version that this release does not read.
absl::Status CheckFormatVersion(int64_t version);

// An empty Job in the same arena as another, so that merging it into that one copies nothing large.
class JobPart {
 public:
  explicit JobPart(Job& whole)
      : job_(google::protobuf::Arena::Create<Job>(whole.GetArena())),
        owned_(whole.GetArena() == nullptr ? job_ : nullptr) {}

  Job& operator*() const { return *job_; }
  Job* operator->() const { return job_; }

 private:
  Job* job_;
  std::unique_ptr<Job> owned_;
};

// Moves `later` into `job`: lists append, and a later setting wins. Two programs or two plans are an error.
absl::Status MergeJob(Job& later, Job& job);

}  // namespace preflight

#endif  // LIB_JOB_MERGE_H_
