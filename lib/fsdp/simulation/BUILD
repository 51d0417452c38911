cc_library(
    name = "simulation",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//lib/fsdp:__pkg__"],
    deps = [
        "//lib/base",
        "//lib/job:findings",
        "//lib/program",
        "//proto:job",
    ],
)
