load("@toolchain//:paths.bzl", "PREFIX")
load("//tools:tools.bzl", "TOOLS", "TOOL_PATHS")

DEMO_ARGS = ["$(rootpath //testdata:bert_base.onnx)"] + TOOL_PATHS

DEMO_DATA = ["//testdata:bert_base.onnx"] + TOOLS

sh_binary(
    name = "demo",
    srcs = ["//tools:demo.sh"],
    args = DEMO_ARGS,
    data = DEMO_DATA,
)

sh_test(
    name = "demo_test",
    size = "small",
    srcs = ["//tools:demo.sh"],
    args = DEMO_ARGS,
    data = DEMO_DATA,
)

sh_binary(
    name = "install",
    srcs = ["//tools/build:install.sh"],
    args = [PREFIX] + TOOL_PATHS + ["--"],
    data = TOOLS,
)
