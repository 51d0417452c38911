cc_library(
    name = "torch",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//lib/formats:__pkg__"],
    deps = [
        "//lib/base",
        "//lib/formats/common",
        "//lib/job:findings",
        "//lib/program",
        "//proto:job",
        "@toolchain//:zip",
    ],
)
