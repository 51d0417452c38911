"""Which module an op belongs to."""

from functools import partial
from typing import Any

import torch


class ModulePaths:
    """In the backward pass, that is the module that made the autograd node which is running."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._running: list[str] = []
        self._by_node: dict[int, str] = {}
        for path, module in model.named_modules():
            module.register_forward_pre_hook(partial(self._enter, path), prepend=True)
            # Checkpointing ends a recomputation by raising.
            module.register_forward_hook(self._leave, always_call=True)

    def current(self) -> str:
        node = torch._C._current_autograd_node()
        if node is not None and not self._running:
            return self._by_node.get(node._sequence_nr(), "")
        path = self._running[-1] if self._running else ""
        # Autograd has made the op's node, if it has one, before the op reaches a dispatch mode.
        self._by_node.setdefault(torch.autograd._get_sequence_nr() - 1, path)
        return path

    def _enter(self, path: str, *_: Any) -> None:
        self._running.append(path)

    def _leave(self, *_: Any) -> None:
        self._running.pop()
