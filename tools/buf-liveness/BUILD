cc_binary(
    name = "buf-liveness",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//lib/base",
        "//lib/cli",
        "//lib/memory",
    ],
)
