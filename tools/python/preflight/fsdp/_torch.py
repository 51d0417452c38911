"""Where PyTorch's two FSDPs initialise parameters, get gradients and reduce them. Each returns whether it is in use."""

from functools import partial
from typing import Any
from unittest import mock

from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel, _flat_param, _runtime_utils
from torch.distributed.fsdp import fully_sharded_data_parallel as _wrapper
from torch.distributed.fsdp._fully_shard import _fsdp_param, _fsdp_param_group, _fsdp_state

from preflight.fsdp._watch import Watch, flat_name, join


def _groups_of(state: Any) -> list[Any]:
    groups = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
    return [group for group in groups if group is not None]


def watch_fsdp2(watch: Watch) -> bool:
    states = [module._get_fsdp_state() for module in watch.paths if isinstance(module, FSDPModule)]
    units = {group: watch.paths[state._modules[0]] for state in states for group in _groups_of(state)}
    gathered: set[Any] = set()

    def initialise(group: Any) -> None:
        for parameter in group.fsdp_params:
            watch.initialise(parameter)

    def adopt(parameter: Any) -> None:
        if parameter in gathered:
            return
        gathered.add(parameter)
        watch.initialise(parameter, parameter.all_gather_outputs[0])
        if parameter._unsharded_param.requires_grad:
            hook = parameter._unsharded_param.register_post_accumulate_grad_hook
            watch.patches.enter_context(hook(lambda _: watch.note("GRADIENT", parameter)))

    def reduce(parameters: list[Any], *_: Any) -> None:
        for parameter in parameters:
            watch.note("REDUCE", parameter, call="foreach_reduce")

    def end_backward(state: Any) -> None:
        if state in states and all(group.reduce_grads for group in units):
            watch.log.add("END_BACKWARD", keeps_whole=not all(group.reshard_after_backward for group in units))

    for group, unit in units.items():
        watch.streams.owners.append(partial(lambda owner: vars(owner.comm_ctx), group))
        for parameter in group.fsdp_params:
            name = join(watch.paths[parameter._module_info.module], parameter._module_info.param_name)
            watch.declare(parameter, name, unit, partial(lambda owner: [owner.sharded_param], parameter))
            if hasattr(parameter, "_unsharded_param"):
                adopt(parameter)
    watch.hook(_fsdp_param_group.FSDPParamGroup, "lazy_init", after=initialise)
    for name in ("unshard", "wait_for_unshard", "post_backward", "finalize_backward"):
        watch.hook(_fsdp_param_group.FSDPParamGroup, name, unit=lambda group, *_: units.get(group, ""))
    watch.hook(_fsdp_param.FSDPParam, "init_unsharded_param", after=adopt)
    watch.hook(_fsdp_param_group, "foreach_reduce", before=reduce)
    watch.hook(_fsdp_state.FSDPState, "_root_post_backward_final_callback", after=end_backward)
    return bool(states)


def watch_fsdp1(watch: Watch) -> bool:
    wrappers = [module for module in watch.paths if isinstance(module, FullyShardedDataParallel)]
    units = {wrapper._handle: watch.paths[wrapper] for wrapper in wrappers if wrapper._handle}

    def initialise(handle: Any) -> None:
        watch.initialise(handle, getattr(handle.flat_param, "_full_param_padded", None))

    def end_backward(state: Any, *_: Any) -> None:
        if state in wrappers and state._sync_gradients:
            watch.log.add("END_BACKWARD")

    def unit_of(_state: Any, handle: Any, *_: Any) -> str:
        return units.get(handle, "")

    def start_forward(_state: Any, handle: Any) -> None:
        """Autograd may refuse the views of a freed buffer before any op gets to read it."""
        if handle and handle.needs_unshard():
            watch.note("USE", handle, call="forward")

    def gradient(_state: Any, handle: Any, *_: Any) -> None:
        if handle.flat_param.grad is not None:
            watch.note("GRADIENT", handle)

    watch.streams.owners += [partial(vars, wrapper) for wrapper in wrappers]
    for handle, unit in units.items():
        flat = handle.flat_param
        watch.declare(handle, flat_name(unit, flat._fqns), unit, partial(lambda own: [own, *(own._params or [])], flat))
        if hasattr(flat, "_local_shard"):
            initialise(handle)
    watch.hook(_flat_param.FlatParamHandle, "init_flat_param_attributes", after=initialise)
    watch.hook(_wrapper, "_pre_forward_unshard", after=start_forward)
    watch.hook(_runtime_utils, "_unshard", unit=unit_of)
    watch.hook(_runtime_utils, "_post_backward_hook", before=gradient, unit=unit_of)
    for name in ("_reduce_grad", "_reduce_grad_no_shard"):
        watch.hook(_runtime_utils, name, before=lambda _, handle: watch.note("REDUCE", handle))
    watch.hook(_runtime_utils, "_post_backward_final_callback", after=end_backward)
    # It skips tensors on the CPU.
    for module in (_flat_param, _runtime_utils):
        stand_in = mock.patch.object(module, "_no_dispatch_record_stream", lambda tensor, to: tensor.record_stream(to))
        watch.patches.enter_context(stand_in)
    return bool(wrappers)
