"""Runs the installed tools as a user would. They must be on PATH."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("PREFLIGHT_SHARED", ROOT.parent / "shared"))


def run(pipeline: str, *words: object, exit_code: int | tuple[int, ...] = 0) -> subprocess.CompletedProcess[str]:
    """Each {} in the pipeline is one of the words, quoted for the shell."""
    command = pipeline.format(*(shlex.quote(str(word)) for word in words))
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    if result.returncode not in (exit_code if isinstance(exit_code, tuple) else (exit_code,)):
        raise AssertionError(f"exit {result.returncode} from: {command}\n{result.stderr[-3000:]}")
    return result


def job(pipeline: str, *words: object, exit_code: int | tuple[int, ...] = 0) -> Any:
    return json.loads(run(pipeline + " --format=json", *words, exit_code=exit_code).stdout)


def peak_memory_bytes(command: list[str]) -> int:
    """The most resident memory that any one process of the command has."""
    # A child starts with its parent's figure, so a small Python has to stand between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return 1024 * int(subprocess.check_output([sys.executable, "-S", "-c", measure, *command]))
