load("//tools/build:cuda.bzl", "cuda_library")

cuda_library(
    name = "devices",
    srcs = ["devices.cu"],
    hdrs = ["devices.h"],
    visibility = ["//visibility:public"],
)

cc_test(
    name = "devices_test",
    size = "small",
    srcs = ["devices_test.cc"],
    deps = [
        ":devices",
        "@toolchain//:gtest",
    ],
)
