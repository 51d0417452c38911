"""Which module an op belongs to."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch


@dataclass(frozen=True)
class Place:
    path: str = ""
    repeats: tuple[str, ...] = ()  # "path#2" for each running module that this pass has called before.
    outside_model: bool = False
    recomputed: bool = False

    def attributes(self) -> list[dict[str, Any]]:
        marks = [{"name": name, "bool_value": True} for name in ("outside_model", "recomputed") if getattr(self, name)]
        return marks + ([{"name": "module_calls", "strings": list(self.repeats)}] if self.repeats else [])


class ModulePaths:
    """In the backward pass, that is the module that made the autograd node which is running."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._running: list[Place] = []
        self._by_node: dict[int, Place] = {}
        self._last = Place()
        self._calls: Counter[str] = Counter()
        for path, module in model.named_modules():
            module.register_forward_pre_hook(partial(self._enter, path), prepend=True)
            # Checkpointing ends a recomputation by raising.
            module.register_forward_hook(self._leave, always_call=True)

    def current(self) -> Place:
        node = torch._C._current_autograd_node()
        if node is not None and not self._running:
            # A node that stores a gradient has no number, and runs right after the node that computed it.
            self._last = self._by_node.get(node._sequence_nr(), self._last)
            return self._last
        place = self._running[-1] if self._running else Place(outside_model=True)
        # Autograd has made the op's node, if it has one, before the op reaches a dispatch mode.
        self._by_node.setdefault(torch.autograd._get_sequence_nr() - 1, replace(place, recomputed=False))
        return place

    def never_called(self) -> list[str]:
        """The modules that hold modules which ran, and did not run themselves."""
        holders = {path[:dot] for path in self._calls for dot, letter in enumerate(path) if letter == "."}
        return sorted(holders - set(self._calls))

    def _enter(self, path: str, *_: Any) -> None:
        node = torch._C._current_autograd_node()
        if node is not None:
            self._running.append(
                Place(path, self._by_node.get(node._sequence_nr(), self._last).repeats, recomputed=True)
            )
            return
        if not path and not self._running:
            self._calls.clear()
        self._calls[path] += 1
        around = self._running[-1].repeats if self._running else ()
        self._running.append(Place(path, around + ((f"{path}#{self._calls[path]}",) if self._calls[path] > 1 else ())))

    def _leave(self, *_: Any) -> None:
        self._running.pop()
