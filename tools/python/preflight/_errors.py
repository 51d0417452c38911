class CaptureError(ValueError):
    """The step cannot be recorded as it was asked for. The message says why."""


class ToolError(RuntimeError):
    """One of Preflight's programs is missing, or has refused its input."""
