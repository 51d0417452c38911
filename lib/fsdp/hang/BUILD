cc_library(
    name = "hang",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = [
        "//lib/fsdp:__pkg__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//lib/base",
        "//lib/fsdp/dumps",
        "//lib/job:findings",
        "//proto:job",
    ],
)

cc_test(
    name = "hang_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":hang",
        "//lib/testing",
    ],
)
