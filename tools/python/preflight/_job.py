"""A Job in its JSON form, which every tool reads."""

import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, repr=False)
class Job:
    """`message` has the fields of proto/job.proto, under the same names."""

    message: dict[str, Any]

    def __repr__(self) -> str:
        return f"<preflight.Job with {', '.join(self.message)}>"

    def to_json(self) -> str:
        """The text to pipe into a tool."""
        return json.dumps(self.message, allow_nan=False, separators=(",", ":")) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file whole, or not at all."""
        target = Path(path).resolve()
        temporary = target.with_name(f".preflight-{uuid.uuid4().hex}")
        try:
            temporary.write_text(self.to_json(), encoding="utf-8")
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
