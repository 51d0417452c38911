cc_library(
    name = "search",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    # At -O2, GCC does not vectorise the loops over ranks.
    copts = ["-O3"],
    visibility = ["//lib/sharding:__pkg__"],
    deps = ["//lib/base"],
)

cc_test(
    name = "search_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":search",
        "@toolchain//:gtest",
    ],
)
