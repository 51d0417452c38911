# repositories.bzl makes that repository, in the workspace that uses the rules.
alias(
    name = "tools",
    actual = "@preflight_tools//:tools",
    tags = ["manual"],
    visibility = ["//visibility:public"],
)

filegroup(
    name = "packaged",
    srcs = [
        "archive.MODULE",
        "defs.bzl",
        "prebuilt.BUILD",
    ],
    visibility = ["//:__pkg__"],
)
