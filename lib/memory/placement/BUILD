cc_library(
    name = "placement",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    # At -O2, GCC does not vectorise the search's loop over sections.
    copts = ["-O3"],
    visibility = ["//lib/memory:__pkg__"],
    deps = [
        "//lib/base",
        "@toolchain//:abseil",
    ],
)

cc_test(
    name = "placement_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":placement",
        "@toolchain//:gtest",
    ],
)
