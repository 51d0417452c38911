"""Which value of the program each tensor is, and when its storage dies. Nothing here keeps a tensor alive."""

import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from preflight._spelling import dtype_name, expression_of, size_text


@dataclass(eq=False)
class Value:
    name: str
    dtype: torch.dtype
    shape: tuple[Any, ...]
    size_bytes: Any = None  # Of the storage, if this value owns it and does not fill it.
    facts: dict[str, Any] = field(default_factory=dict)
    links: dict[str, "Value"] = field(default_factory=dict)

    def message(self) -> dict[str, Any]:
        message = {"name": self.name, "shape": f"[{', '.join(size_text(size) for size in self.shape)}]"}
        if dtype := dtype_name(self.dtype):
            message["dtype"] = dtype
        if self.size_bytes is not None:
            message["size_bytes"] = size_text(self.size_bytes)
        return message | self.facts | {link: value.name for link, value in self.links.items()}


@dataclass
class _Storage:
    members: list[Value] = field(default_factory=list)  # The first one owns it.
    by_layout: dict[tuple[Any, ...], Value] = field(default_factory=dict)


def storage_key(tensor: torch.Tensor) -> int:
    """A tensor without a storage, such as a sparse one, counts as its own."""
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def _layout_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    if tensor.layout != torch.strided:
        return ()
    return (tensor.dtype, *map(expression_of, (tensor.storage_offset(), *tensor.shape, *tensor.stride())))


class Values:
    """Goes by storage and layout, since autograd hands one tensor out as several objects."""

    def __init__(self, on_free: Callable[[list[Value]], None]) -> None:
        self.all: list[Value] = []
        self._on_free = on_free
        self._storages: dict[int, _Storage] = {}
        self._finalizers: list[Any] = []
        self._names: set[str] = set()
        self._counts: Counter[str] = Counter()

    def fresh_name(self, wanted: str) -> str:
        name = wanted
        while name in self._names:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._names.add(name)
        return name

    def owner(self, tensor: torch.Tensor) -> Value | None:
        storage = self._storages.get(storage_key(tensor))
        return storage.members[0] if storage else None

    def find(self, tensor: torch.Tensor) -> Value | None:
        storage = self._storages.get(storage_key(tensor))
        return storage.by_layout.get(_layout_of(tensor), storage.members[0]) if storage else None

    def add(self, tensor: torch.Tensor, name: str) -> Value:
        value = Value(self.fresh_name(name), tensor.dtype, tuple(map(expression_of, tensor.shape)))
        self.all.append(value)
        key = storage_key(tensor)
        if key not in self._storages:
            self._storages[key] = _Storage()
            watched = tensor.untyped_storage() if tensor.layout == torch.strided else tensor
            self._finalizers.append(weakref.finalize(watched, self._free, key))
            self._measure(tensor, value)
        self._storages[key].members.append(value)
        self._storages[key].by_layout.setdefault(_layout_of(tensor), value)
        return value

    def note_write(self, tensor: torch.Tensor) -> None:
        """An op with `out=` may have made an empty storage larger."""
        owner = self.owner(tensor)
        if owner is not None and 0 in owner.shape and tensor.layout == torch.strided:
            owner.size_bytes = expression_of(tensor.untyped_storage().nbytes())

    def stop_watching(self) -> None:
        for finalizer in self._finalizers:
            finalizer.detach()

    def _measure(self, tensor: torch.Tensor, value: Value) -> None:
        if tensor.layout != torch.strided:
            value.facts["containers"] = ["SPARSE"]
            return
        size = expression_of(tensor.untyped_storage().nbytes())
        if size != expression_of(tensor.numel()) * tensor.itemsize or dtype_name(tensor.dtype) is None:
            value.size_bytes = size

    def _free(self, key: int) -> None:
        self._on_free(self._storages.pop(key).members)
