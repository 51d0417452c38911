"""Finds and runs Preflight's programs."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from preflight._errors import ToolError


def find_tool(name: str) -> str:
    """In the folder that PREFLIGHT_BIN names, or else on PATH."""
    found = shutil.which(name, path=os.environ.get("PREFLIGHT_BIN")) or shutil.which(name)
    if found is None:
        raise ToolError(
            f"{name} is not on PATH. Unpack Preflight's archive, or run `tools/bazel run //:install -- PREFIX` in its "
            "repository; then put the bin folder on PATH, or name it in PREFLIGHT_BIN."
        )
    return found


def run_tool(name: str, arguments: Sequence[str | Path], job: dict[str, Any] | None = None) -> dict[str, Any]:
    """Returns the Job that the tool writes, even if its answer is not yes. `job` is its standard input."""
    command = [find_tool(name), "--format=json", *arguments]
    result = subprocess.run(command, input=json.dumps(job or {}), capture_output=True, encoding="utf-8")
    if result.returncode not in (0, 1):
        raise ToolError(result.stderr.strip() or f"{name} ended with the status {result.returncode}")
    written: dict[str, Any] = json.loads(result.stdout)
    return written
