exports_files(["install.sh"])

cc_library(
    name = "allocator",
    srcs = ["allocator.cc"],
    visibility = ["//visibility:public"],
    deps = ["@toolchain//:mimalloc"],
    alwayslink = True,
)
