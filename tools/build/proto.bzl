"""Compiles .proto files with the pinned protoc."""

load("@toolchain//:paths.bzl", "PREFIX")

def cc_schema_library(name, srcs, **kwargs):
    """A C++ library of the messages in `srcs`.

    Args:
      name: The library's name.
      srcs: The .proto files, which may import each other.
      **kwargs: Passed to cc_library.
    """
    stems = [src.removesuffix(".proto") for src in srcs]
    headers = [stem + ".pb.h" for stem in stems]
    sources = [stem + ".pb.cc" for stem in stems]
    native.genrule(
        name = name + "_generate",
        srcs = srcs,
        outs = headers + sources,
        cmd = "{0}/bin/protoc -I. -I{0}/include --cpp_out=$(GENDIR) $(SRCS)".format(PREFIX),
    )
    native.cc_library(
        name = name,
        srcs = sources,
        hdrs = headers,
        copts = ["-w"],
        deps = [Label("//tools/build:precompiled"), Label("@toolchain//:protobuf")],
        **kwargs
    )
