filegroup(
    name = "tools",
    srcs = glob([
        "bin/*",
        "lib/preflight/*",
    ]),
    visibility = ["//visibility:public"],
)
