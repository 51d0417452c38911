#ifndef LIB_FORMATS_ONNX_INFERENCE_MODE_H_
#define LIB_FORMATS_ONNX_INFERENCE_MODE_H_

#include <string>

#include "proto/program.pb.h"

namespace preflight::onnx_format {

// Takes dropout and batch normalisation out of training mode, in every block and function. What only training
// computes, such as new running statistics, is left to an op with the optimizer's role, for KeepForwardPass to remove.
void LeaveTrainingMode(Program& program);

// Empty unless the op may be a part of a mode that cannot be switched.
std::string WhyStillTraining(const Op& op);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_INFERENCE_MODE_H_
