cc_library(
    name = "cli",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//lib/base",
        "//lib/bench:summary",
        "//lib/formats",
        "//lib/fsdp:summary",
        "//lib/job",
        "//lib/job:findings",
        "//lib/memory:summary",
        "//lib/program",
        "//lib/sharding:summary",
        "//proto:job",
    ],
)
