cc_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = [
        "//lib:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//tools/build:precompiled",
        "@toolchain//:abseil",
        "@toolchain//:protobuf",
        "@toolchain//:re2",
        "@toolchain//:xxhash",
    ],
)

cc_test(
    name = "base_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":base",
        "//lib/testing",
    ],
)
