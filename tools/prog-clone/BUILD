cc_binary(
    name = "prog-clone",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//lib/base",
        "//lib/cli",
        "//lib/formats",
        "//lib/program",
    ],
)
