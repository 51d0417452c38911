cc_binary(
    name = "buf-liveness",
    srcs = ["main.cc"],
    malloc = "//tools/build:allocator",
    visibility = ["//visibility:public"],
    deps = [
        "//lib/cli",
        "//lib/memory",
    ],
)
