#ifndef LIB_FORMATS_TORCH_ARGUMENTS_H_
#define LIB_FORMATS_TORCH_ARGUMENTS_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "lib/formats/common/json.h"
#include "proto/program.pb.h"

namespace preflight::torch_format {

// How a .pt2 spells targets, and the arguments of nodes and signatures.

// A graph's tables that have a value's name as the key.
inline constexpr std::array<std::string_view, 5> kValueTables = {"tensor_values", "sym_int_values", "sym_bool_values",
                                                                 "sym_float_values", "custom_obj_values"};

// Between "torch.ops.aten.add.Tensor" and an op's domain, type and overload.
void ImportTarget(std::string_view target, Op& op);
std::string ExportTarget(const Op& op);

// The strings in an argument that are names of values, in order. A nested graph has names of its own.
std::vector<const Json*> NamesIn(const Json& argument);
std::vector<Json*> NamesIn(Json& argument);

// The name in an argument that is one value. Empty for a constant.
std::string_view OnlyName(const Json& argument);

// What a union, such as an input's spec, is: its one key.
std::string_view KindOf(const Json& choice);

// What is constant in a node's input, if anything. An input without a name is called after its `position`.
std::optional<Attribute> ImportConstant(const Json& input, size_t position);
absl::Status UpdateConstant(const Attribute& attribute, Json& argument);

}  // namespace preflight::torch_format

#endif  // LIB_FORMATS_TORCH_ARGUMENTS_H_
