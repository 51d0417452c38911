cc_binary(
    name = "prog-export",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//lib/base",
        "//lib/cli",
        "//lib/formats",
    ],
)
