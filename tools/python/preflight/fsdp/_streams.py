"""On the CPU, PyTorch's streams and events do nothing. These write down what they would do on a GPU."""

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import torch

from preflight.fsdp._log import Log


def _caller() -> str:
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return str(frame.f_code.co_name)


class Streams:
    def __init__(self) -> None:
        # Each gives the attributes of an object that may own streams, since FSDP makes them late.
        self.owners: list[Callable[[], Mapping[str, Any]]] = []
        self._names: dict[Any, str] = {torch.cpu.current_stream(): ""}

    def name(self, stream: Any) -> str:
        if stream not in self._names:
            keys = (key for owner in self.owners for key, value in owner().items() if value is stream)
            name = next(keys, "stream").strip("_").removesuffix("_stream")
            self._names[stream] = f"{name}_{len(self._names)}" if name in self._names.values() else name
        return self._names[stream]

    def current_name(self) -> str:
        return self.name(torch.cpu.current_stream())

    def patch(self, log: Log, patches: contextlib.ExitStack) -> None:
        def record(event: Any, stream: Any = None) -> None:
            log.markers += 1
            event.marker = str(log.markers)
            note("RECORD", event, stream)

        def note(kind: str, event: Any, stream: Any = None) -> None:
            if hasattr(event, "marker"):
                log.add(
                    kind, marker=event.marker, stream=self.name(stream or torch.cpu.current_stream()), call=_caller()
                )

        def record_event(stream: Any, event: Any = None) -> Any:
            event = event or torch.cpu.Event()
            record(event, stream)
            return event

        stand_ins: list[tuple[Any, str, Any]] = [
            (torch.cpu.Event, "record", record),
            (torch.cpu.Event, "wait", lambda event, stream=None: note("WAIT", event, stream)),
            (torch.cpu.Event, "synchronize", lambda event: note("SYNCHRONIZE", event)),
            (torch.cpu.Stream, "record_event", record_event),
            (torch.cpu.Stream, "wait_event", lambda stream, event: note("WAIT", event, stream)),
            (torch.cpu.Stream, "wait_stream", lambda stream, other: note("WAIT", record_event(other), stream)),
            (torch.cpu.Stream, "synchronize", lambda stream: note("SYNCHRONIZE", record_event(stream))),
            (torch.cpu, "synchronize", lambda device=None: log.add("SYNCHRONIZE", call=_caller())),
            # FSDP asks for these even on the CPU.
            (torch.accelerator, "current_stream", torch.cpu.current_stream),
            (torch.cuda, "current_stream", torch.cpu.current_stream),
            (torch.cuda, "stream", torch.cpu.stream),
            (torch.cuda, "synchronize", lambda device=None: torch.cpu.synchronize()),
        ]
        for owner, name, stand_in in stand_ins:
            patches.enter_context(mock.patch.object(owner, name, stand_in, create=True))
