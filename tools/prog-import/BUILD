cc_binary(
    name = "prog-import",
    srcs = ["main.cc"],
    malloc = "//tools/build:allocator",
    visibility = ["//visibility:public"],
    deps = ["//lib/cli"],
)
