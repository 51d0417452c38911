"""Copies of the user's objects with fake tensors in them, so that the originals are never touched."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only


def _device_of(tensor: torch.Tensor) -> torch.device:
    return torch.device("cpu") if tensor.device.type == "meta" else tensor.device


class Fakes:
    """Tensors that are one, or share a storage, are so in the copies too."""

    def __init__(self) -> None:
        self.mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
        self._memo: dict[int, Any] = {}
        self._storages: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def copy_training_objects(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer
    ) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
        """The optimizer's copy has no state yet."""
        groups = [group["params"] for group in optimizer.param_groups]
        for leaf in tree_leaves([[vars(module) for module in model.modules()], groups]):
            if isinstance(leaf, torch.Tensor) and id(leaf) not in self._memo:
                self._memo[id(leaf)] = self._copy_state(leaf)
        self._memo[id(optimizer.state)] = defaultdict(dict)
        self._storages.clear()
        return copy.deepcopy((model, optimizer), self._memo)

    def copy_inputs(self, inputs: Any, example_batch: int | None, batch: int | None) -> Any:
        """A first dimension of the size `example_batch` becomes `batch`."""
        copies: dict[int, torch.Tensor] = {}

        def copy_one(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in copies:
                shape = list(tensor.shape)
                if batch is not None and shape and shape[0] == example_batch:
                    shape[0] = batch
                is_last = tensor.dim() == 4 and not tensor.is_contiguous()
                is_last = is_last and tensor.is_contiguous(memory_format=torch.channels_last)
                layout = torch.channels_last if is_last else torch.contiguous_format
                device = _device_of(tensor)
                with self.mode:
                    fake = torch.empty(shape, dtype=tensor.dtype, device=device, memory_format=layout)
                    copies[id(tensor)] = fake.requires_grad_(tensor.requires_grad)
            return copies[id(tensor)]

        return tree_map_only(torch.Tensor, copy_one, inputs)

    def _copy_state(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        key = (storage._cdata, tensor.dtype)
        layout = (tensor.shape, tensor.stride(), tensor.storage_offset())
        device = _device_of(tensor)
        with self.mode:
            if key not in self._storages:
                self._storages[key] = torch.empty(
                    storage.nbytes() // tensor.itemsize, dtype=tensor.dtype, device=device
                )
            fake = self._storages[key].as_strided(*layout).detach()
            return torch.nn.Parameter(fake, tensor.requires_grad) if isinstance(tensor, torch.nn.Parameter) else fake
