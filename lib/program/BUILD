cc_library(
    name = "program",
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
        "//lib/base",
        "//lib/job:findings",
        "//proto:job",
    ],
)

cc_test(
    name = "program_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":program",
        "//lib/base",
        "//lib/testing",
    ],
)
