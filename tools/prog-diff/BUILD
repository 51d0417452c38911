cc_binary(
    name = "prog-diff",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//lib/cli",
        "//lib/program",
    ],
)
