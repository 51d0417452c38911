cc_library(
    name = "search",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    # At -O2, GCC does not vectorise the loops over ranks. It takes the unused room of an InlinedVector for a fault.
    copts = [
        "-O3",
        "-Wno-maybe-uninitialized",
    ],
    visibility = ["//lib/sharding:__pkg__"],
    deps = ["//lib/base"],
)

cc_test(
    name = "search_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    copts = ["-Wno-maybe-uninitialized"],
    deps = [
        ":search",
        "@toolchain//:gtest",
    ],
)
