load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load(":paths.bzl", "ABSEIL_LINKOPTS", "PREFIX")

package(default_visibility = ["//visibility:public"])

# The environment's folder is named after its pins, so its path in each command line stands for its content.
cc_toolchain_config(
    name = "gcc_config",
    abi_libc_version = "2.28",
    abi_version = "gcc",
    compile_flags = [
        "-isystem",
        PREFIX + "/include",
        "-fstack-protector-strong",
    ],
    compiler = "gcc",
    cpu = "k8",
    cxx_builtin_include_directories = [PREFIX],
    cxx_flags = ["-std=c++20"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = [
        "-L" + PREFIX + "/lib",
        "-Wl,-rpath," + PREFIX + "/lib",
        "-Wl,--as-needed",
        "-Wl,--gc-sections",
        "-pthread",
    ],
    link_libs = [
        "-lstdc++",
        "-lm",
    ],
    opt_compile_flags = [
        "-O2",
        "-DNDEBUG",
        "-ffunction-sections",
        "-fdata-sections",
    ],
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {
        tool: PREFIX + "/bin/x86_64-conda-linux-gnu-" + tool
        for tool in [
            "ar",
            "cpp",
            "gcc",
            "gcov",
            "ld",
            "llvm-cov",
            "nm",
            "objcopy",
            "objdump",
            "strip",
        ]
    },
    toolchain_identifier = "pinned_gcc",
    unfiltered_compile_flags = ["-fno-canonical-system-headers"],
)

filegroup(name = "no_files")

cc_toolchain(
    name = "gcc",
    all_files = ":no_files",
    compiler_files = ":no_files",
    dwp_files = ":no_files",
    linker_files = ":no_files",
    objcopy_files = ":no_files",
    strip_files = ":no_files",
    toolchain_config = ":gcc_config",
)

toolchain(
    name = "cc",
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

cc_library(
    name = "abseil",
    defines = ["ABSL_DEFINE_UNQUALIFIED_STATUS_MACROS"],
    linkopts = ABSEIL_LINKOPTS,
)

cc_library(
    name = "protobuf",
    defines = ["PROTOBUF_USE_DLLS"],
    linkopts = [
        "-lprotobuf",
        "-lutf8_validity",
    ],
    deps = [":abseil"],
)

cc_library(
    name = "re2",
    linkopts = ["-lre2"],
    deps = [":abseil"],
)

cc_library(
    name = "onnx",
    defines = [
        "ONNX_ML=1",
        "ONNX_NAMESPACE=onnx",
    ],
    linkopts = [
        "-lonnx",
        "-lonnx_proto",
    ],
    deps = [":protobuf"],
)

cc_library(
    name = "xxhash",
    defines = ["XXH_INLINE_ALL"],
)

cc_library(
    name = "simdjson",
    linkopts = ["-lsimdjson"],
)

cc_library(
    name = "zip",
    linkopts = ["-lzip"],
)

cc_library(
    name = "zlib",
    linkopts = ["-lz"],
)

cc_library(
    name = "highway",
    defines = ["HWY_SHARED_DEFINE"],
    linkopts = [
        "-lhwy_contrib",
        "-lhwy",
    ],
)

cc_library(
    name = "mimalloc",
    linkopts = ["-lmimalloc"],
)

cc_library(
    name = "gtest",
    testonly = True,
    linkopts = [
        "-lgmock_main",
        "-lgmock",
        "-lgtest",
    ],
)

cc_library(
    name = "cuda_runtime",
    linkopts = [
        "-L" + PREFIX + "/targets/x86_64-linux/lib",
        "-lcudart_static",
        "-ldl",
        "-lrt",
    ],
)
