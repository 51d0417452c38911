"""Measures what ranks can send to each other, and writes it as the `cluster` section of a Job.

Start it as a training job is started: torchrun --nnodes=2 --nproc_per_node=8 -m preflight.measure_cluster cluster.json
"""

import argparse
import os
import statistics
import time
from typing import Any

import torch
import torch.distributed as dist

from preflight._job import Job

_WARM_UP_CALLS = 2


def _send_gib_per_second(groups: list[list[int]], size_bytes: int, calls: int, device: torch.device) -> float:
    """All groups run an all-to-all at once, as they do in training. Each call takes as long as its slowest rank."""
    group, _ = dist.new_subgroups_by_enumeration(groups)
    ranks = len(groups[0])
    part = max(size_bytes // 4 // ranks, 1)
    sent, received = torch.zeros(2, part * ranks, device=device)
    times = []
    for _ in range(_WARM_UP_CALLS + calls):
        dist.barrier()
        start = time.perf_counter()
        dist.all_to_all_single(received, sent, group=group)
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    slowest = torch.tensor(times[_WARM_UP_CALLS:], device=device)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(f"{4 * part * (ranks - 1) / statistics.median(slowest.tolist()) / 2**30:.4g}")


def measure(local_world_size: int, size_bytes: int, calls: int, device: torch.device) -> Job:
    """Every rank of the default process group must call it. The ranks of a host have consecutive numbers."""
    world_size = dist.get_world_size()
    cluster: dict[str, Any] = {
        "world_size": world_size,
        "local_world_size": local_world_size,
        "device": device.type.upper(),
    }
    hosts = [list(range(first, first + local_world_size)) for first in range(0, world_size, local_world_size)]
    rails = [list(ranks) for ranks in zip(*hosts, strict=True)]
    for field, groups in (("intra_host_gib_per_second", hosts), ("inter_host_gib_per_second", rails)):
        if len(groups[0]) > 1:
            cluster[field] = _send_gib_per_second(groups, size_bytes, calls, device)
    cluster["note"] = f"the median of {calls} all-to-alls of {size_bytes} bytes on {dist.get_backend()}"
    if device.type == "cuda":
        memory = torch.tensor(torch.cuda.get_device_properties(device).total_memory, device=device)
        dist.all_reduce(memory, dist.ReduceOp.MIN)
        cluster["hbm_bytes_per_rank"] = int(memory)
        cluster["note"] += f", {torch.cuda.get_device_name(device)}"
    return Job({"format_version": 1, "cluster": cluster})


def main() -> None:
    parser = argparse.ArgumentParser(prog="preflight.measure_cluster", description=__doc__)
    parser.add_argument("output", help="the file that rank 0 writes")
    parser.add_argument("--mebibytes", type=int, default=64, help="what each rank puts into one call")
    parser.add_argument("--calls", type=int, default=10)
    parser.add_argument("--ranks_per_host", type=int, help="by default, as torchrun says")
    arguments = parser.parse_args()
    if "LOCAL_WORLD_SIZE" not in os.environ:
        parser.error("start it with torchrun")
    local = int(os.environ["LOCAL_WORLD_SIZE"]) if arguments.ranks_per_host is None else arguments.ranks_per_host
    if min(arguments.mebibytes, arguments.calls, local) < 1 or int(os.environ["WORLD_SIZE"]) % local != 0:
        parser.error("each number must be at least 1, and all hosts must have the same number of ranks")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        job = measure(local, arguments.mebibytes << 20, arguments.calls, device)
        if dist.get_rank() == 0:
            job.save(arguments.output)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
