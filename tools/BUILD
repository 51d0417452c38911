exports_files(["demo.sh"])

filegroup(
    name = "completion",
    srcs = glob(["completion/*"]),
    visibility = ["//:__pkg__"],
)

filegroup(
    name = "python",
    srcs = glob([
        "python/**/*.py",
        "python/**/py.typed",
    ]) + [
        "python/LICENSE",
        "python/pyproject.toml",
    ],
    visibility = ["//:__pkg__"],
)
