"""Runs one training step on fake tensors, and records it."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from preflight._batch import Program, with_symbolic_batch
from preflight._errors import CaptureError
from preflight._fakes import Fakes
from preflight._job import Job
from preflight._recorder import Recorder, tensors_in
from preflight._state import declare_model, declare_optimizer_state, name_gradients
from preflight._values import Values

# The arguments and keywords of the model, and the targets of the loss.
_Call = tuple[tuple[Any, ...], dict[str, Any], tuple[Any, ...]]

_NEEDS_DATA = (DataDependentOutputException, DynamicOutputShapeException, GuardOnDataDependentSymNode)


def _as_call(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)), {}


def _own_loss(output: Any, notes: list[dict[str, str]]) -> torch.Tensor:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    tensors = [tensor for tensor in tensors_in(output if loss is None else loss) if tensor.requires_grad]
    if not tensors:
        raise CaptureError("the model returns no tensor that needs a gradient; are all its parameters frozen?")
    if tensors[0].dim() == 0:
        return tensors[0]
    message = "no loss was given and the model returns none, so the mean of its first output stands in for one"
    notes[:] = [{"severity": "NOTE", "tool": "preflight.capture", "code": "guessed-loss", "message": message}]
    return tensors[0].mean()


def _declare_inputs(values: Values, model: torch.nn.Module, call: _Call) -> list[str]:
    args, kwargs, targets = call
    formals = inspect.signature(model.forward).parameters.values()
    names = [formal.name for formal in formals if formal.kind in (formal.POSITIONAL_ONLY, formal.POSITIONAL_OR_KEYWORD)]
    named = [*zip(names + ["input"] * len(args), args, strict=False), *kwargs.items(), ("target", targets)]
    return [
        values.add(tensor, name).name
        for name, argument in named
        for tensor in tensors_in(argument)
        if values.owner(tensor) is None
    ]


@dataclass
class _Step:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    call: _Call
    example_batch: int | None
    loss: Callable[..., torch.Tensor] | None
    autocast: torch.dtype | None
    micro_batches: int
    notes: list[dict[str, str]] = field(default_factory=list)

    def record(self, batch: int | None) -> Program:
        fakes = Fakes()
        model, optimizer = fakes.copy_training_objects(self.model, self.optimizer)
        call = fakes.copy_inputs(self.call, self.example_batch, batch)
        recorder = Recorder(model)
        values = recorder.values
        parameters = declare_model(values, model, optimizer)
        input_names = _declare_inputs(values, model, call)
        device = next(iter(parameters)).device.type
        try:
            with fakes.mode, torch.enable_grad():
                with recorder:
                    for _ in range(self.micro_batches):
                        recorder.role = "FORWARD"
                        loss = self._forward(model, call, device)
                        recorder.role = "BACKWARD"
                        loss.backward()
                name_gradients(values, parameters)
                # The first step makes the state, and is not like the later ones.
                optimizer.step()
                declare_optimizer_state(values, optimizer, parameters)
                recorder.role = "OPTIMIZER"
                with recorder:
                    optimizer.step()
                    optimizer.zero_grad()
                returned = values.find(loss)
        except _NEEDS_DATA as error:
            raise CaptureError("the step depends on the content of a tensor, and a fake tensor has none") from error
        finally:
            values.stop_watching()
        return {
            "name": type(model).__name__,
            "dialect": "TORCH",
            "eager": True,
            "metadata": [{"key": "torch", "text": str(torch.__version__)}, {"key": "device", "text": device}]
            + [{"key": "never_called", "text": path} for path in recorder.paths.never_called()],
            "inputs": input_names,
            "outputs": [returned.name] if returned else [],
            "values": [value.message() for value in values.all],
            "ops": [op.message() for op in recorder.ops],
        }

    def _forward(self, model: torch.nn.Module, call: _Call, device: str) -> torch.Tensor:
        args, kwargs, targets = call
        with torch.autocast(device, self.autocast) if self.autocast else contextlib.nullcontext():
            output = model(*args, **kwargs)
            loss = _own_loss(output, self.notes) if self.loss is None else self.loss(output, *targets)
        return loss if self.micro_batches == 1 else loss / self.micro_batches


def capture(
    model: torch.nn.Module,
    inputs: Any,
    optimizer: torch.optim.Optimizer,
    *,
    loss: Callable[..., torch.Tensor] | None = None,
    targets: Any = (),
    autocast: torch.dtype | None = None,
    micro_batches: int = 1,
    symbolic_batch: bool = False,
) -> Job:
    """Records a whole training step: forward, backward, `optimizer.step()` and `zero_grad()`.

    Nothing is computed, and none of the arguments is changed. Their tensors may be real, fake or on the meta device.

    Args:
        model: In the mode that it is to be recorded in.
        inputs: A tensor, a tuple of arguments, or a dictionary of keyword arguments.
        optimizer: The step is one after the first, so its state is there from the start.
        loss: Called as `loss(output, *targets)`. By default the model's own loss.
        targets: A tensor, or a tuple of arguments for `loss`.
        autocast: The type for `torch.autocast` around the model and the loss.
        micro_batches: The forward and backward passes whose gradients add up before the optimizer's step.
        symbolic_batch: Makes the first dimension of the inputs the symbol `batch`.

    Raises:
        CaptureError: The step depends on the content of a tensor, or changes with a batch that is to be symbolic.
    """
    if micro_batches < 1:
        raise CaptureError(f"micro_batches is {micro_batches}, and must be at least 1")
    call = (*_as_call(inputs), tuple(targets) if isinstance(targets, tuple | list) else (targets,))
    if call[2] and loss is None:
        raise CaptureError("targets are for the loss, so give `loss` too")
    example_batch = next((len(tensor) for tensor in tensors_in(call) if tensor.dim() > 0), None)
    step = _Step(model, optimizer, call, example_batch, loss, autocast, micro_batches)
    if not symbolic_batch:
        program = step.record(example_batch)
    elif example_batch is None:
        raise CaptureError("no input has a first dimension that could be the batch")
    else:
        program = with_symbolic_batch(step.record, example_batch)
    return Job({"format_version": 1, "program": program, "findings": step.notes})
