load("//tools/build:proto.bzl", "cc_schema_library")

SCHEMA = glob(["*.proto"])

cc_schema_library(
    name = "job",
    srcs = SCHEMA,
    visibility = ["//visibility:public"],
)

filegroup(
    name = "schema",
    srcs = SCHEMA,
    visibility = ["//visibility:public"],
)
