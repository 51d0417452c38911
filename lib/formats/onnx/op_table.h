#ifndef LIB_FORMATS_ONNX_OP_TABLE_H_
#define LIB_FORMATS_ONNX_OP_TABLE_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "lib/program/index.h"
#include "proto/program.pb.h"

namespace preflight::onnx_format {

// What an ONNX op means to Preflight, beyond what its schema says. The defaults are safe for any op.
struct OpTraits {
  enum class Alias : uint8_t { kNone, kIdentity, kView };

  int shape_only_operand = -1;
  int sizes_operand = -1;      // A list that has an element for each dimension of the result.
  Alias alias = Alias::kNone;  // Of the first result, to the first operand.
  bool elementwise = false;    // So the first result can take the storage of an operand that is like it.
  bool is_constant = false;    // Runtimes hold the result as they hold a weight.
  Op::Control control = Op::CONTROL_UNSPECIFIED;
  Op::Role role = Op::ROLE_UNSPECIFIED;
  std::vector<std::string_view> attributes_that_name_values;
  // How many of the first results have the first operand's type, where ONNX's inference does not say.
  int results_like_operand = 0;
  // What puts the op in training mode, in which it may have more results than its first.
  int training_operand = -1;
  std::string_view training_attribute;
  bool draws_mask = false;  // What dropout turns into when it is decomposed.
};

const OpTraits& TraitsOf(const Op& op);

// The op's domain, with both spellings of ONNX's own as "".
std::string_view CanonicalDomain(std::string_view domain);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_OP_TABLE_H_
