"""Writes down what a TorchRec model says about its tables, and a TorchRec plan about its shards."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torchrec.distributed.planner.types import ParameterConstraints, ShardingOption, Topology
from torchrec.distributed.planner.utils import sharder_name

Message = dict[str, Any]
_KERNELS = ("dense", "fused", "fused_uvm", "fused_uvm_caching", "quant", "quant_uvm", "quant_uvm_caching")
_GIB_PER_SECOND = 1024**3 / 1000  # TorchRec counts in bytes a millisecond.


@dataclass
class Table:
    path: str
    module: Any
    sharder: Any
    own_name: str
    weight: torch.Tensor
    constraints: ParameterConstraints
    name: str = ""  # In the Job: with the module's path in front, if two tables have one name.

    @property
    def fused_params(self) -> Message:
        return getattr(self.sharder, "fused_params", None) or {}

    def message(self) -> Message:
        config, constraints = self._config(), self.constraints
        rows, dim = (config.num_embeddings, config.embedding_dim) if config else self.weight.shape
        features = [{"pooling_factor": factor} for factor in constraints.pooling_factors]
        if config and constraints.pooling_factors == ParameterConstraints().pooling_factors:
            features *= max(len(config.feature_names), 1)
        for key, values in (("poolings", constraints.num_poolings), ("batch_size", constraints.batch_sizes)):
            features = (
                [one | {key: value} for one, value in zip(features, values, strict=False)] if values else features
            )
        is_weighted = getattr(self.module, "is_weighted", None)
        return {
            "name": self.name,
            "rows": rows,
            "dim": dim,
            "dtype": config.data_type.name if config else "FP32" if self.weight.element_size() == 4 else "FP16",
            "features": features,
            "optimizer": self._optimizer(),
            "sequence": not ShardingOption.module_pooled(self.module, self.path),
            "weighted": constraints.is_weighted or (callable(is_weighted) and is_weighted()),
            "output_dtype": constraints.output_dtype.name if constraints.output_dtype else None,
        }

    def constraint(self, device: str) -> Message:
        offered, wanted = self.sharder.sharding_types(device), self.constraints
        types = [kind for kind in offered if kind in (wanted.sharding_types or set(offered) - {"grid_shard"})]
        kernels = {kernel for kind in types for kernel in self.sharder.compute_kernels(kind, device)}
        kernels &= set(wanted.compute_kernels or _KERNELS) & set(_KERNELS)
        if not kernels:
            raise ValueError(
                f"table {self.name}: its sharder and constraints leave no type and kernel that shard-plan has"
            )
        ratio = wanted.cache_params.load_factor if wanted.cache_params else None
        return {
            "table": self.name,
            "sharding": [kind.upper() for kind in types],
            "kernels": sorted(kernel.upper() for kernel in kernels),
            "min_partition": wanted.min_partition,
            "cache_ratio": self.fused_params.get("cache_load_factor") if ratio is None else ratio,
        }

    def _config(self) -> Any:
        for module in self.module.modules():
            for method in ("embedding_bag_configs", "embedding_configs"):
                for config in getattr(module, method, list)():
                    if config.name == self.own_name:
                        return config
        return None

    def _optimizer(self) -> str | None:
        """A mark on the parameter wins over the sharder's fused_params, which TorchRec's planner does not read."""
        marked = getattr(self.weight, "_optimizer_classes", [None])[0]
        given = getattr(self.weight, "_optimizer_kwargs", [{}])[0].get("optimizer")
        optimizer = given or marked or self.fused_params.get("optimizer")
        if optimizer is None:
            return None
        name = (
            str(getattr(optimizer, "name", None) or optimizer.__name__).upper().replace("_", "").removeprefix("EXACT")
        )
        return name.replace("PARTIAL", "PARTIAL_").replace("ROWWISE", "ROWWISE_").replace("LARS", "LARS_")


def find_tables(model: torch.nn.Module, sharders: list[Any], constraints: dict[str, Any]) -> list[Table]:
    by_type = {sharder_name(sharder.module_type): sharder for sharder in sharders}

    def visit(path: str, module: torch.nn.Module) -> Iterator[Table]:
        if sharder := by_type.get(sharder_name(type(module))):
            for name, weight in sharder.shardable_parameters(module).items():
                yield Table(path, module, sharder, name, weight, constraints.get(name) or ParameterConstraints())
            return
        for name, child in module.named_children():
            yield from visit(f"{path}.{name}" if path else name, child)

    tables = list(visit("", model))
    counts = Counter(table.own_name for table in tables)
    for table in tables:
        table.name = table.own_name if counts[table.own_name] == 1 else f"{table.path}.{table.own_name}"
    return tables


def cluster_message(topology: Topology) -> Message:
    """Of a topology from which the reserve has been taken."""
    ranks = [
        {"rank": device.rank, "hbm_bytes": max(device.storage.hbm, 0), "ddr_bytes": max(device.storage.ddr, 0)}
        for device in topology.devices
    ]
    usual = {key: ranks[0][key] for key in ("hbm_bytes", "ddr_bytes")}
    speeds = {
        "hbm": topology.hbm_mem_bw,
        "ddr": topology.ddr_mem_bw,
        "hbm_to_ddr": topology.hbm_to_ddr_mem_bw,
        "intra_host": topology.intra_host_bw,
        "inter_host": topology.inter_host_bw,
    }
    return {
        "world_size": topology.world_size,
        "local_world_size": topology.intra_group_size,
        "device": topology.compute_device.upper(),
        "ranks": [rank for rank in ranks if not usual.items() <= rank.items()],
        **{f"{key}_per_rank": size for key, size in usual.items()},
        **{f"{name}_gib_per_second": speed / _GIB_PER_SECOND for name, speed in speeds.items()},
    }


def shard_messages(table: Table, sharding: Any) -> list[Message]:
    """`sharding` is the table's ParameterSharding."""
    common = {
        "table": table.name,
        "sharding": sharding.sharding_type.upper(),
        "kernel": sharding.compute_kernel.upper(),
    }
    if sharding.sharding_spec is None:
        message = table.message()
        return [common | {"ranks": sharding.ranks, "rows": message["rows"], "columns": message["dim"]}]
    keys = ("row_offset", "column_offset", "rows", "columns")
    return [
        common | {"rank": rank} | dict(zip(keys, [*shard.shard_offsets, *shard.shard_sizes], strict=True))
        for rank, shard in zip(sharding.ranks, sharding.sharding_spec.shards, strict=True)
    ]
