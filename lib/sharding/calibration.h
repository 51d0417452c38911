#ifndef LIB_SHARDING_CALIBRATION_H_
#define LIB_SHARDING_CALIBRATION_H_

#include "proto/gather.pb.h"

namespace preflight::sharding {

// For one id.
struct LookupTimes {
  double forward_ms = 0;
  double backward_ms = 0;
};

// Interpolates between the measured points. Outside them it takes the nearest, but a wider row costs more in
// proportion.
LookupTimes LookupTimesAt(const LookupCalibration& calibration, double row_bytes, double pooling_factor);

}  // namespace preflight::sharding

#endif  // LIB_SHARDING_CALIBRATION_H_
