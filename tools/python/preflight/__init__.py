"""Records a PyTorch training step as a Preflight Job, without weights or a GPU."""

from preflight._capture import capture
from preflight._errors import CaptureError, ToolError
from preflight._job import Job

__all__ = ["CaptureError", "Job", "ToolError", "capture"]
