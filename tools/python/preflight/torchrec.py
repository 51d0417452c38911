"""shard-plan in the place of TorchRec's EmbeddingShardingPlanner."""

import logging
import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torchrec.distributed.collective_utils import invoke_on_rank_and_broadcast_result
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.planner.storage_reservations import HeuristicalStorageReservation
from torchrec.distributed.planner.types import PlannerError, PlannerErrorType, Topology
from torchrec.distributed.sharding_plan import get_default_sharders, placement
from torchrec.distributed.types import (
    EmbeddingModuleShardingPlan,
    EnumerableShardingSpec,
    ParameterSharding,
    ShardingPlan,
    ShardMetadata,
)

from preflight._job import Job
from preflight._tables import Message, Table, cluster_message, find_tables, shard_messages
from preflight._tools import run_tool

__all__ = ["EmbeddingShardingPlanner"]

_logger = logging.getLogger("preflight")
# These only steer or report TorchRec's own search.
_UNUSED = ("proposer", "partitioner", "stats", "debug", "timeout_seconds")
_CARRIED = ("cache_params", "enforce_hbm", "stochastic_rounding", "bounds_check_mode", "output_dtype")


class EmbeddingShardingPlanner:
    """Takes the arguments of TorchRec's planner, and counts weights and state as they are allocated.

    Args:
        flags: More flags for shard-plan, such as `--from=old.txtpb`, or more Jobs for it to read.

    Attributes:
        job: The last plan that was made or loaded, with its figures and findings.
    """

    def __init__(
        self,
        topology: Topology | None = None,
        batch_size: int | None = None,
        *,
        storage_reservation: Any = None,
        constraints: dict[str, Any] | None = None,
        flags: Sequence[str] = (),
        **others: Any,
    ) -> None:
        for name, value in others.items():
            if name not in _UNUSED and value is not None:
                raise TypeError(f"shard-plan has its own search and cost model, so it cannot take `{name}`")
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self._topology = topology or Topology(dist.get_world_size(), device, local_world_size=get_local_size())
        self._batch_size = batch_size or 512
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            self._reservation = storage_reservation or HeuristicalStorageReservation(percentage=0.15)
        self._constraints = constraints or {}
        self._flags = list(flags)
        self.job: Job | None = None

    def plan(self, module: torch.nn.Module, sharders: list[Any] | None = None) -> ShardingPlan:
        """Raises TorchRec's PlannerError, with the cause and what would fit, if the tables do not."""
        return self._run(module, sharders, self._flags)

    def collective_plan(
        self, module: torch.nn.Module, sharders: list[Any] | None = None, pg: Any = None
    ) -> ShardingPlan:
        """Plans on the group's first rank. All ranks get the plan, or all get the error."""

        def plan_or_error() -> Any:
            try:
                return self.plan(module, sharders), self.job
            except (PlannerError, RuntimeError, ValueError) as error:
                return (type(error), str(error)), self.job

        result, self.job = invoke_on_rank_and_broadcast_result(pg or dist.group.WORLD, 0, plan_or_error)
        if isinstance(result, tuple):
            raise result[0](result[1])
        return result

    def describe(
        self, module: torch.nn.Module, sharders: list[Any] | None = None, plan: ShardingPlan | None = None
    ) -> Job:
        """The tables, the cluster and the settings as a Job. With any planner's plan, it is for --check or --from."""
        sharders = sharders or get_default_sharders()
        tables = find_tables(module, sharders, self._constraints)
        topology = self._reservation.reserve(self._topology, self._batch_size, module, sharders, self._constraints)
        constraints = [table.constraint(topology.compute_device) for table in tables]
        settings = {
            "batch_size": self._batch_size,
            "reserve_bytes": 0,
            "storage": "ALLOCATED",
            "inference": any("QUANT" in kernel for one in constraints for kernel in one["kernels"]),
            "constraints": constraints,
        }
        if any(table.fused_params.get("prefetch_pipeline") for table in tables):
            settings["pipeline"] = "PREFETCH_SPARSE_DIST"
        job = {
            "tables": [table.message() for table in tables],
            "cluster": cluster_message(topology),
            "sharding_settings": settings,
        }
        if plan is not None:
            shardings = [(table, plan.plan[table.path][table.own_name]) for table in tables]
            job["sharding_plan"] = {"shards": [shard for pair in shardings for shard in shard_messages(*pair)]}
        return Job({"format_version": 1, **job})

    def load(
        self, path: str | os.PathLike[str], module: torch.nn.Module, sharders: list[Any] | None = None
    ) -> ShardingPlan:
        """The plan of a saved Job in any format, once it has been checked against this model and topology."""
        saved = run_tool("shard-plan", ["--check", "--", os.fspath(path)])
        return self._run(module, sharders, ["--check"], {"sharding_plan": saved["sharding_plan"]})

    def _run(
        self, module: torch.nn.Module, sharders: list[Any] | None, flags: list[str], more: Message | None = None
    ) -> ShardingPlan:
        tables = find_tables(module, sharders or get_default_sharders(), self._constraints)
        if not tables:
            return ShardingPlan({})
        result = run_tool("shard-plan", ["-", *flags], self.describe(module, sharders).message | (more or {}))
        self.job = Job(result)
        for finding in result.get("findings", []):
            if finding["severity"] == "ERROR":
                too_large = finding["code"].endswith("does-not-fit")
                raise PlannerError(
                    finding["message"], PlannerErrorType.INSUFFICIENT_STORAGE if too_large else PlannerErrorType.OTHER
                )
            _logger.log(logging.WARNING if finding["severity"] == "WARNING" else logging.INFO, "%s", finding["message"])
        shards = defaultdict(list)
        for shard in result["sharding_plan"]["shards"]:
            shards[shard["table"]].append(shard)
        plan: dict[str, Any] = defaultdict(EmbeddingModuleShardingPlan)
        for table in tables:
            plan[table.path][table.own_name] = self._sharding_of(table, shards[table.name])
        return ShardingPlan(dict(plan))

    def _sharding_of(self, table: Table, shards: list[Message]) -> ParameterSharding:
        shards.sort(key=lambda shard: (int(shard.get("column_offset", 0)), shard.get("rank", 0)))
        spec = [
            ShardMetadata(
                shard_offsets=[int(shard.get("row_offset", 0)), int(shard.get("column_offset", 0))],
                shard_sizes=[int(shard.get("rows", 0)), int(shard["columns"])],
                placement=placement(self._topology.compute_device, shard["rank"], self._topology.local_world_size),
            )
            for shard in shards
            if "rank" in shard
        ]
        return ParameterSharding(
            sharding_type=shards[0]["sharding"].lower(),
            compute_kernel=shards[0]["kernel"].lower(),
            ranks=shards[0].get("ranks") or [shard["rank"] for shard in shards],
            sharding_spec=EnumerableShardingSpec(spec) if spec else None,
            **{name: getattr(table.constraints, name) for name in _CARRIED},
        )
