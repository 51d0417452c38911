#ifndef LIB_FORMATS_ONNX_ARITHMETIC_H_
#define LIB_FORMATS_ONNX_ARITHMETIC_H_

#include <optional>
#include <string_view>

#include "lib/formats/onnx/fact.h"

namespace preflight::onnx_format {

// ONNX's elementwise ops on single elements. What cannot be known, or would overflow, is an unknown element.

// Nothing if `op` is not such an op.
std::optional<Element> ApplyElementwise(const Op& op, absl::Span<const Element> operands);
Element Combine(std::string_view type, const Element& a, const Element& b);

// The element as a tensor of that ONNX element type would hold it.
Element CastElement(const Element& element, int32_t element_type);

}  // namespace preflight::onnx_format

#endif  // LIB_FORMATS_ONNX_ARITHMETIC_H_
