cc_binary(
    name = "prog-export",
    srcs = ["main.cc"],
    malloc = "//tools/build:allocator",
    visibility = ["//visibility:public"],
    deps = [
        "//lib/base",
        "//lib/cli",
        "//lib/formats",
    ],
)
