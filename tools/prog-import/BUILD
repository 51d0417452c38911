cc_binary(
    name = "prog-import",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = ["//lib/cli"],
)
