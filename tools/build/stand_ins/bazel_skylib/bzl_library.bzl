"""What Bazel's built-in workspace loads from Skylib."""

def bzl_library(name, srcs = [], **_kwargs):
    native.filegroup(name = name, srcs = srcs)
