class CaptureError(ValueError):
    """The step cannot be recorded as it was asked for. The message says why."""
