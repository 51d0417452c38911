"""What the adapters for the three FSDPs share."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch

from preflight.fsdp._accesses import Accesses
from preflight.fsdp._log import Log
from preflight.fsdp._streams import Streams

_WRAPPER_IN_PATH = re.compile(r"_(fsdp_wrapped|fpw|checkpoint_wrapped)_module(\.|$)")


def join(*parts: str) -> str:
    """A path as users know it, without the wrappers in it."""
    return _WRAPPER_IN_PATH.sub("", ".".join(filter(None, parts))).rstrip(".")


def flat_name(unit: str, members: Sequence[str]) -> str:
    return join(unit, members[0]) + (f" and {len(members) - 1} more" if len(members) > 1 else "")


class Watch:
    def __init__(
        self, model: torch.nn.Module, log: Log, streams: Streams, accesses: Accesses, patches: contextlib.ExitStack
    ) -> None:
        self.paths = {module: join(path) for path, module in model.named_modules()}
        self.log = log
        self.streams = streams
        self.patches = patches
        self._accesses = accesses
        # For each of FSDP's own objects: the parameter's name, its unit, and what an optimizer may be given for it.
        self._parameters: dict[Any, tuple[str, str, Callable[[], Sequence[Any]]]] = {}
        self._initialised: set[Any] = set()

    def declare(self, key: Any, name: str, unit: str, shards: Callable[[], Sequence[Any]]) -> None:
        self._parameters.setdefault(key, (name, unit, shards))

    def note(self, kind: str, key: Any, **fields: Any) -> None:
        """Passes over the parameters of other models."""
        if key in self._parameters:
            name, unit, _ = self._parameters[key]
            self.log.add(kind, parameter=name, unit=unit, **fields)

    def initialise(self, key: Any, whole: torch.Tensor | None = None) -> None:
        if key not in self._initialised:
            self._initialised.add(key)
            self.note("INIT", key)
        if whole is not None and key in self._parameters:
            self._accesses.adopt(whole, *self._parameters[key][:2])

    def update(self, optimizer: torch.optim.Optimizer) -> None:
        stepped = {id(shard) for group in optimizer.param_groups for shard in group["params"] if shard.requires_grad}
        for key, (_, _, shards) in self._parameters.items():
            if any(id(shard) in stepped for shard in shards()):
                self.note("UPDATE", key, call=f"{type(optimizer).__name__}.step")

    def hook(
        self,
        owner: Any,
        name: str,
        *,
        before: Callable[..., object] | None = None,
        after: Callable[..., object] | None = None,
        unit: Callable[..., str] | None = None,
    ) -> None:
        """Each callback gets the function's positional arguments. `unit` says whose work the function does."""
        function = getattr(owner, name)

        @functools.wraps(function)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            outer = self.log.unit
            self.log.unit = unit(*args) if unit else outer
            try:
                if before:
                    before(*args)
                result = function(*args, **kwargs)
                if after:
                    after(*args)
                return result
            finally:
                self.log.unit = outer

        self.patches.enter_context(mock.patch.object(owner, name, hooked))
