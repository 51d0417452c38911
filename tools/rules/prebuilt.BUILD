filegroup(
    name = "tools",
    srcs = glob([
        "bin/buf-liveness",
        "bin/fsdp-check",
        "bin/gather-bench",
        "bin/job-report",
        "bin/prog-*",
        "bin/shard-plan",
        "lib/preflight/*",
    ]),
    visibility = ["//visibility:public"],
)
