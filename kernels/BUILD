cc_library(
    name = "gather",
    srcs = glob(["*.cc"]),
    hdrs = ["gather.h"],
    textual_hdrs = [
        "rules.h",
        "walk.h",
    ],
    visibility = ["//visibility:public"],
)
