"""Positions, and the masks that are made from them, are computed for real.

Models branch on them, and libraries such as transformers take a path with more buffers if they find them fake.
"""

import weakref
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    unset_fake_temporarily,
)
from torch.utils._pytree import tree_leaves

_MOST_ELEMENTS = 2**20


def _is_small_and_whole(result: Any) -> bool:
    if not isinstance(result, torch.Tensor):
        return True
    size = result.numel()
    is_whole = not (result.is_floating_point() or result.is_complex())
    return is_whole and result.device.type == "cpu" and isinstance(size, int) and size <= _MOST_ELEMENTS


class Positions:
    def __init__(self) -> None:
        self._known: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Gives what follows from `torch.arange` alone its content, and leaves any other op to the fake mode."""
        leaves = tree_leaves((args, kwargs))
        storages = [
            leaf.untyped_storage() for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
        ]
        known = (
            all(map(self._known.__contains__, storages))
            if storages
            else function.overloadpacket is torch.ops.aten.arange
        )
        random = torch.Tag.nondeterministic_seeded in function.tags
        if not known or random or any(isinstance(leaf, torch.SymInt) for leaf in leaves):
            # What it writes into a known tensor is not known.
            self._known.difference_update(storages if function._schema.is_mutable else ())
            return function(*args, **kwargs)
        if torch.Tag.data_dependent_output not in function.tags:
            try:
                fake = function(*args, **kwargs)
                if not all(map(_is_small_and_whole, tree_leaves(fake))):
                    return fake
            except (DataDependentOutputException, DynamicOutputShapeException):
                pass
        with unset_fake_temporarily():
            result = function(*args, **kwargs)
        self._known.update(leaf.untyped_storage() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        return result
