cc_binary(
    name = "shard-plan",
    srcs = ["main.cc"],
    malloc = "//tools/build:allocator",
    visibility = ["//visibility:public"],
    deps = [
        "//lib/base",
        "//lib/cli",
        "//lib/sharding",
    ],
)
