#include "lib/bench/npy.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "kernels/rules.h"
#include "lib/base/status.h"
#include "lib/base/wording.h"
#include "re2/re2.h"

namespace preflight {
namespace {

using kernels::DType;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kLongestHeader = 1 << 16;

std::string CodeOf(DType dtype) {
  const char kind = dtype == DType::kBFloat16 ? 'V' : kernels::NameOf(dtype)[0];
  return absl::StrCat(std::string(1, kind), kernels::SizeOf(dtype));
}

struct Header {
  DType dtype = DType::kFloat32;
  bool big_endian = false;
  bool fortran_order = false;
  kernels::Dims shape;
  int64_t end = 0;
};

absl::Status ParseDictionary(const std::string& text, Header& header) {
  static constexpr LazyRE2 kDescr = {R"(['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]*)['"])", RE2::Latin1};
  static constexpr LazyRE2 kOrder = {R"(['"]fortran_order['"]\s*:\s*(True|False))", RE2::Latin1};
  static constexpr LazyRE2 kShape = {R"(['"]shape['"]\s*:\s*(\([^)]*\)))", RE2::Latin1};
  std::string endianness;
  std::string code;
  std::string order;
  std::string shape;
  if (!RE2::PartialMatch(text, *kOrder, &order) || !RE2::PartialMatch(text, *kShape, &shape))
    return Error("its header lacks fortran_order or shape");
  if (!RE2::PartialMatch(text, *kDescr, &endianness, &code))
    return Error("its dtype is missing, or is a structured one");
  header.big_endian = endianness == ">";
  header.fortran_order = order == "True";
  // Python 2 wrote 3L.
  ASSIGN_OR_RETURN(header.shape, ParseDims(absl::StrReplaceAll(shape, {{"L", ""}})));
  for (int type = 0; type <= static_cast<int>(DType::kFloat64); ++type) {
    header.dtype = static_cast<DType>(type);
    if (CodeOf(header.dtype) == code) return absl::OkStatus();
  }
  return Error("its dtype ", Quoted(code),
               code.starts_with('O') ? " holds pickled objects, which are never read"
                                     : " is not a boolean, an integer or a real number");
}

absl::StatusOr<Header> ReadHeader(const InputFile& file) {
  ASSIGN_OR_RETURN(const std::string start, file.Read({0, std::min<int64_t>(file.size(), 12)}));
  if (start.starts_with("PK")) return Error("it is a zip archive, such as .npz or .pt; save one array with numpy.save");
  if (!start.starts_with(kMagic)) return Error(start.empty() ? "it is empty" : "byte 0: it is not a .npy file");
  if (start.size() < 12) return Error("byte ", start.size(), ": it is cut off in its header");
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) return Error("byte 6: its format version is ", version, ", and 1 to 3 are known");
  const int64_t first = version == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &start[8], first - 8);
  if (length > kLongestHeader) return Error("byte 8: its header has ", length, " bytes, and the limit is 65536");
  Header header = {.end = first + length};
  if (header.end > file.size()) return Error("byte ", file.size(), ": it is cut off in its header");
  ASSIGN_OR_RETURN(const std::string text, file.Read({first, length}));
  RETURN_IF_ERROR(At(absl::StrCat("byte ", first), ParseDictionary(text, header)));
  return header;
}

}  // namespace

absl::StatusOr<HostTensor> ReadNpy(const InputFile& file) {
  ASSIGN_OR_RETURN(const Header header, ReadHeader(file));
  const int64_t bytes = kernels::Bytes(header.shape, header.dtype);
  if (const int64_t held = file.size() - header.end; bytes > held) {
    return Error("byte ", file.size(), ": it is cut off; its shape ", DimsText(header.shape), " needs ", bytes,
                 " bytes, and it has ", held);
  }
  ASSIGN_OR_RETURN(HostTensor tensor, HostTensor::Make(header.dtype, header.shape));
  char* next = tensor.memory.get();
  RETURN_IF_ERROR(file.Stream({header.end, bytes}, [&](std::string_view piece) {
    next = std::ranges::copy(piece, next).out;
    return absl::OkStatus();
  }));
  const int size = kernels::SizeOf(header.dtype);
  for (char* element = tensor.memory.get(); header.big_endian && element < next; element += size)
    std::reverse(element, element + size);
  for (size_t axis = 0; header.fortran_order && axis < header.shape.size(); ++axis)
    tensor.view.strides.push_back(axis == 0 ? 1 : tensor.view.strides.back() * header.shape[axis - 1]);
  return tensor;
}

absl::Status WriteNpy(const HostTensor& tensor, OutputFile& file) {
  ASSIGN_OR_RETURN(const HostTensor saved,
                   tensor.As(tensor.view.dtype == DType::kBFloat16 ? DType::kFloat32 : tensor.view.dtype));
  const kernels::Dims& shape = saved.view.shape;
  std::string header = absl::StrCat("{'descr': '", kernels::SizeOf(saved.view.dtype) == 1 ? "|" : "<",
                                    CodeOf(saved.view.dtype), "', 'fortran_order': False, 'shape': (",
                                    absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  // The data starts at a multiple of 64 bytes.
  header.append(63 - ((header.size() + 10) % 64), ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  RETURN_IF_ERROR(file.Write(absl::StrCat(kMagic, version_and_length, header)));
  return file.Write({saved.memory.get(), static_cast<size_t>(kernels::Bytes(shape, saved.view.dtype))});
}

}  // namespace preflight
