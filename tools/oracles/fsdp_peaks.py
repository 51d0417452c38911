"""Compares one rank's predicted peak, and the time to get it, with PyTorch's FSDPMemTracker. Prints a table."""

import shlex
import statistics
import tempfile
import time
import timeit
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import preflight
import torch
import transformers
from fsdp_models import Config, fake_world, mean, train_step, wrapped
from preflight_tools import job, run
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.utils._python_dispatch import _disable_current_modes

LLAMA_8B = {
    "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8,
}  # fmt: skip
LAYERS = [r"layers\.\d+$"]


def without_shape_inference() -> Any:
    """DTensor infers shapes by running each op on whole fake tensors, which the tracker would count as memory."""
    plain = ShardingPropagator._propagate_tensor_meta_non_cached

    def untracked(*args: Any) -> Any:
        with _disable_current_modes():
            return plain(*args)

    return mock.patch.object(ShardingPropagator, "_propagate_tensor_meta_non_cached", untracked)


def with_one_sequence() -> Any:
    """On fake positions, transformers assumes packed sequences, and makes masks that the real run does without."""
    return mock.patch("transformers.masking_utils.find_packed_sequence_indices", return_value=None)


def tracked_peak(model: torch.nn.Module, inputs: Any, config: Config, foreach: bool = False) -> tuple[int, float]:
    """Of the second step, with the seconds that this step took."""
    with fake_world(config.world_size):
        sharded = wrapped(model, config)
        optimizer = torch.optim.AdamW(sharded.parameters(), foreach=foreach)
        with next(iter(model.parameters())).__dict__.get("fake_mode", torch.enable_grad()):
            train_step(sharded, optimizer, inputs, config)
            tracker = FSDPMemTracker(sharded, optimizer)
            tracker.track_inputs((inputs,))
            start = time.perf_counter()
            with tracker, without_shape_inference():
                train_step(sharded, optimizer, inputs, config, tracker.reset_mod_stats)
            return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"], time.perf_counter() - start


def predicted_peak(path: Path, config: Config) -> int:
    pipeline = f"fsdp-check {{}} {shlex.join(config.flags())} --format=binary | buf-liveness"
    return int(job(pipeline, path)["memory_plan"]["peak_live_bytes"])


def llama(shape: dict[str, int], recompute: bool, dtype: torch.dtype, tokens: int) -> tuple[Any, dict[str, Any]]:
    with FakeTensorMode(allow_non_fake_inputs=True):
        settings = transformers.LlamaConfig(**shape, use_cache=False)
        model = transformers.AutoModelForCausalLM.from_config(settings, dtype=dtype).train()
        ids = torch.zeros(1, tokens, dtype=torch.long)
    if recompute:
        model.gradient_checkpointing_enable()
    return model, {"input_ids": ids, "labels": ids}


class Comparison(NamedTuple):
    their_peak: int
    our_peak: int
    their_seconds: float  # With building and sharding the model, and a first step for the optimizer's state.
    tracked_step_seconds: float
    our_seconds: float


def compare(shape: dict[str, int], recompute: bool, tokens: int, config: Config, folder: Path) -> Comparison:
    """A model that is to compute in bfloat16 is recorded in that type."""
    model, inputs = llama(shape, recompute, getattr(torch, config.param_dtype or "float32"), tokens)
    preflight.capture(model, inputs, torch.optim.AdamW(model.parameters()), loss=mean).save(folder / "step.json")
    saved = folder / "step.binpb"
    run("prog-import {} --format=binary --output={}", folder / "step.json", saved)
    config = replace(config, shard_dtype="float32")
    pipeline = (
        f"fsdp-check {{}} {shlex.join(config.flags())} --format=binary | buf-liveness --budget=1TiB --format=summary"
    )
    our_seconds = statistics.median(timeit.repeat(lambda: run(pipeline, saved), number=1, repeat=5))
    start = time.perf_counter()
    with with_one_sequence():
        theirs, step_seconds = tracked_peak(*llama(shape, recompute, torch.float32, tokens), config)
    their_seconds = time.perf_counter() - start
    return Comparison(theirs, predicted_peak(saved, config), their_seconds, step_seconds, our_seconds)


def main() -> None:
    print("| Llama-8B, 64 ranks | Its peak | Ours | Our time | Its time | Its tracked step alone |")
    print("| --- " * 6 + "|")
    mixed = Config(64, LAYERS, param_dtype="bfloat16", reduce_dtype="float32")
    cases = {
        "float32": (False, Config(64, LAYERS)),
        "bfloat16": (False, mixed),
        "bfloat16, checkpointed": (True, mixed),
        "bfloat16, checkpointed, hybrid of 8": (True, replace(mixed, strategy="hybrid", shard_size=8)),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, (recompute, config) in cases.items():
            theirs, ours, *slow, fast = compare(LLAMA_8B, recompute, 4096, config, Path(folder))
            cells = [name, f"{theirs / 2**30:.2f} GiB", f"{ours / theirs - 1:+.2%}", f"{fast:.3f} s"]
            cells += [f"{seconds:.1f} s ({seconds / fast:.0f}x)" for seconds in slow]
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
