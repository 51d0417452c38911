#ifndef LIB_BENCH_SUMMARY_H_
#define LIB_BENCH_SUMMARY_H_

#include <string>

#include "proto/gather.pb.h"

namespace preflight {

// To four digits, since the rest of a measurement is noise.
double Rounded(double measured);
// "1.25 ms".
std::string SecondsText(double seconds);
std::string DeviceText(const GatherDevice& device);

std::string SummarizeGatherResults(const google::protobuf::RepeatedPtrField<GatherResult>& results);
std::string SummarizeCalibration(const LookupCalibration& calibration);
std::string GatherResultsCsv(const google::protobuf::RepeatedPtrField<GatherResult>& results);

}  // namespace preflight

#endif  // LIB_BENCH_SUMMARY_H_
