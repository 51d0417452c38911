"""Names the tensors that a step starts with, and its gradients, as users know them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from preflight._values import Value, Values


def _declare(values: Values, tensor: torch.Tensor, name: str) -> Value:
    owner = values.owner(tensor)
    value = values.add(tensor, name)
    value.facts["persistent"] = True
    if owner is not None:
        value.links["alias_of"] = owner
    return value


def _buffers(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor, bool]]:
    """Each with whether checkpoints hold it."""
    for path, module in model.named_modules():
        prefix = f"{path}." if path else ""
        for name, buffer in module.named_buffers(recurse=False):
            yield prefix + name, buffer, name not in module._non_persistent_buffers_set
        for name, constant in vars(module).items():
            if isinstance(constant, torch.Tensor):
                yield prefix + name, constant, False


def _group_facts(group: dict[str, Any], optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    rate, default = group.get("lr"), optimizer.defaults.get("lr")
    if isinstance(rate, float) and isinstance(default, float) and default != 0:
        facts["learning_rate_scale"] = group.get("initial_lr", rate) / default
    if group.get("weight_decay"):
        facts["regularizer"] = "decoupled" if group.get("decoupled_weight_decay") else "L2"
        facts["regularizer_coefficient"] = float(group["weight_decay"])
    return facts


def declare_model(values: Values, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[Any, Value]:
    """Returns the value of each parameter. Of tied ones, that is the one with the first name."""
    groups = {parameter: group for group in optimizer.param_groups for parameter in group["params"]}
    named = list(model.named_parameters(remove_duplicate=False))
    in_model = {parameter for _, parameter in named}
    named += [("parameter", parameter) for parameter in groups if parameter not in in_model]
    parameters: dict[Any, Value] = {}
    for name, parameter in named:
        value = _declare(values, parameter, name)
        facts = {"trainable": parameter.requires_grad and parameter in groups}
        value.facts["parameter"] = facts | (_group_facts(groups[parameter], optimizer) if parameter in groups else {})
        value.facts["stop_gradient"] = not parameter.requires_grad
        parameters.setdefault(parameter, value)
    for name, buffer, checkpointed in _buffers(model):
        _declare(values, buffer, name).facts.update({} if checkpointed else {"checkpointed": False})
    return parameters


def declare_optimizer_state(values: Values, optimizer: torch.optim.Optimizer, parameters: dict[Any, Value]) -> None:
    for parameter, owner in parameters.items():
        for key, state in optimizer.state.get(parameter, {}).items():
            for tensor in tree_leaves(state):
                if isinstance(tensor, torch.Tensor) and values.owner(tensor) is None:
                    _declare(values, tensor, f"{owner.name}.{key}").links["optimizer_state_of"] = owner


def name_gradients(values: Values, parameters: dict[Any, Value]) -> None:
    for parameter, owner in parameters.items():
        gradient = None if parameter.grad is None else values.owner(parameter.grad)
        if gradient is not None and "gradient_of" not in gradient.links:
            gradient.name = values.fresh_name(f"{owner.name}.grad")
            gradient.links["gradient_of"] = owner
