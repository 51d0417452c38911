#ifndef LIB_FORMATS_PADDLE_DESC_ATTRIBUTES_H_
#define LIB_FORMATS_PADDLE_DESC_ATTRIBUTES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "lib/formats/paddle/program_desc.pb.h"
#include "proto/program.pb.h"

namespace preflight::paddle_format {

// Between an op's attribute in a ProgramDesc and in a Job.

enum AttrKind : uint8_t {
  kInt = 0,
  kFloat = 1,
  kString = 2,
  kInts = 3,
  kFloats = 4,
  kStrings = 5,
  kBool = 6,
  kBools = 7,
  kBlock = 8,
  kLong = 9,
  kBlocks = 10,
  kLongs = 11,
  kDoubles = 12,
  kVar = 13,
  kVars = 14,
  kDouble = 15,
  kScalar = 16,
};

inline constexpr std::string_view kScopeAttribute = "op_namescope";

// Blocks, call stacks and name scopes are not among an op's attributes in a Job.
bool StaysInSource(const AttrDesc& attr);

// Null if the op has no attribute of that name.
const AttrDesc* FindAttr(const OpDesc& op, std::string_view name);

std::vector<int32_t> BlocksOf(const AttrDesc& attr);

// As a string if it is UTF-8, and else as bytes.
void SetText(const std::string& text, Attribute& attribute);

// "/encoder/layer/" as "encoder.layer".
std::string ModuleOfScope(std::string_view scope);

// `holds_names`: a list of strings is one of names of values.
Attribute ImportAttr(const AttrDesc& attr, bool holds_names);

// Keeps the kind that `attr` has, where the content fits it.
absl::Status UpdateAttr(const Attribute& attribute, AttrDesc& attr);

}  // namespace preflight::paddle_format

#endif  // LIB_FORMATS_PADDLE_DESC_ATTRIBUTES_H_
