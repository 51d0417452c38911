#ifndef LIB_FSDP_SUMMARY_H_
#define LIB_FSDP_SUMMARY_H_

#include <string>

#include "proto/diagnosis.pb.h"
#include "proto/fsdp.pb.h"

namespace preflight::fsdp {

// "0-3, 8".
std::string RanksText(const google::protobuf::RepeatedField<int32_t>& ranks);
// `all_gather number 23 of group "4"`.
std::string PlaceText(const Diagnosis::Divergence& at);

// Tables for people.
std::string SummarizeDiagnosis(const Diagnosis& diagnosis);
std::string SummarizeSchedule(const FsdpSchedule& schedule);

}  // namespace preflight::fsdp

#endif  // LIB_FSDP_SUMMARY_H_
