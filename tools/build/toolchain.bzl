"""Makes the pinned build environment a Bazel repository: its compilers and its libraries."""

def _toolchain_repository(ctx):
    prefix = ctx.os.environ.get("PREFLIGHT_BUILD_ENVIRONMENT")
    if not prefix:
        fail("Run Bazel as tools/bazel, which installs the pinned toolchain.")
    abseil = sorted([
        "-l" + file.basename[len("lib"):-len(".so")]
        for file in ctx.path(prefix + "/lib").readdir()
        if file.basename.startswith("libabsl_") and file.basename.endswith(".so")
    ])
    ctx.file("paths.bzl", "PREFIX = %r\nABSEIL_LINKOPTS = %r\n" % (prefix, abseil))
    ctx.symlink(ctx.attr._build_file, "BUILD")

toolchain_repository = repository_rule(
    implementation = _toolchain_repository,
    attrs = {"_build_file": attr.label(default = "//tools/build:toolchain.BUILD")},
    environ = ["PREFLIGHT_BUILD_ENVIRONMENT"],
)
