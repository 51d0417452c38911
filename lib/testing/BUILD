cc_library(
    name = "testing",
    testonly = True,
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//lib:__subpackages__",
        "//tools/fuzz:__pkg__",
    ],
    deps = [
        "//lib/base",
        "//lib/job",
        "//lib/job:findings",
        "//lib/program",
        "//proto:job",
        "@toolchain//:gtest",
    ],
)
