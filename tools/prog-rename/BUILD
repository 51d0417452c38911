cc_binary(
    name = "prog-rename",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//lib/base",
        "//lib/cli",
        "//lib/program",
    ],
)
