"""Deferring SIGINT, SIGTERM and SIGHUP until the caller polls for them."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def list_stop_signals() -> list[signal.Signals]:
    """`nohup` ignores SIGHUP so that the process continues, and then it is not among them."""
    is_hangup_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_hangup_ignored else [signal.SIGHUP])]


@contextmanager
def defer_signals() -> Iterator[Callable[[], bool]]:
    """Yields a function that returns whether any of them has arrived. A second SIGINT raises as usual."""
    received: list[int] = []

    def record_signal(signum: int, frame: object) -> None:
        if signum == signal.SIGINT and signum in received:
            raise KeyboardInterrupt
        received.append(signum)

    signums = list_stop_signals() if threading.current_thread() is threading.main_thread() else []
    previous_handlers = {signum: signal.signal(signum, record_signal) for signum in signums}
    try:
        yield lambda: bool(received)
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
