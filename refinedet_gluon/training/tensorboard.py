"""A run's metrics as TensorBoard events."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from refinedet_gluon.runtime.patching import set_defaults_temporarily

# tensorboardX imports PyTorch only for a type annotation, which would cost seconds and hundreds of megabytes.
with set_defaults_temporarily(sys.modules, {"torch": None}):
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary


class TensorBoardLog:
    """A failed write is ignored here, since the next checkpoint reports its cause."""

    def __init__(self, directory: Path, first_iteration: int) -> None:
        self._directory, self._first_iteration = directory.absolute(), first_iteration
        self._writer: EventsWriter | None = None

    def write_scalars(self, group: str, iteration: int, values: Mapping[str, float]) -> None:
        scalars = [Summary.Value(tag=f"{group}/{name}", simple_value=value) for name, value in values.items()]
        with suppress(OSError):
            if self._writer is None:
                # The suffix keeps a run that is resumed within a second from replacing its earlier file.
                self._writer = EventsWriter(str(self._directory / "events"), f".{self._first_iteration}")
                # This discards the events that an interrupted run wrote after its last checkpoint.
                self._writer.write_event(
                    Event(step=self._first_iteration + 1, session_log=SessionLog(status=SessionLog.START))
                )
            self._writer.write_event(
                Event(wall_time=time.time(), step=iteration, summary=Summary(value=scalars))
            )
            self._writer.flush()

    def close(self) -> None:
        with suppress(OSError):
            if self._writer:
                self._writer.close()
