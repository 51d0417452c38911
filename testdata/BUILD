load("//tools:tools.bzl", "TOOLS", "TOOL_PATHS")

exports_files(["bert_base.onnx"] + glob(["gather/*"]))

filegroup(
    name = "paddle",
    srcs = glob(["paddle/*"]),
    visibility = ["//lib/formats:__pkg__"],
)

# Each case holds commands, their input and what must come out. run_case.sh describes the format.
[sh_test(
    name = case.removeprefix("cli/").removesuffix(".test") + "_test",
    size = "medium",
    srcs = ["//tools/tests:run_case.sh"],
    args = ["$(rootpath %s)" % case] + TOOL_PATHS,
    data = [
        case,
        "bert_base.onnx",
    ] + glob([
        "gather/*",
        "paddle/*",
        "pt2/*",
        "stored_jobs/*",
    ]) + TOOLS,
) for case in glob(["cli/*.test"])]
