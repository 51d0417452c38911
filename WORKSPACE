workspace(name = "preflight")

load("//tools/build:toolchain.bzl", "toolchain_repository")

# Bazel's built-in workspace would download these three. With stand-ins, a build needs only the package channel.
local_repository(
    name = "rules_cc",
    path = "tools/build/stand_ins/rules_cc",
)

local_repository(
    name = "bazel_skylib",
    path = "tools/build/stand_ins/bazel_skylib",
)

local_repository(
    name = "rules_python",
    path = "tools/build/stand_ins/rules_python",
)

toolchain_repository(name = "toolchain")

register_toolchains("@toolchain//:cc")
