cc_library(
    name = "onnx",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//lib/formats:__pkg__"],
    deps = [
        "//lib/base",
        "//lib/formats/common",
        "//lib/job:findings",
        "//lib/program",
        "//proto:job",
        "@toolchain//:onnx",
    ],
)

cc_test(
    name = "onnx_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":onnx",
        "//lib/base",
        "//lib/formats",
        "//lib/program",
        "//lib/testing",
    ],
)
