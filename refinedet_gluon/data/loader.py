"""Building batches in worker processes.

Workers are fresh interpreters, not forks, so they are safe to start after CUDA and hold no copy of the
labels. Each has its own pair of pipes and nothing else: there is no shared memory to run out of, and the
exit of either process shows as a closed pipe.
"""

import fcntl
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from typing import Any

import cv2

from refinedet_gluon.data.augment.selection import AnyAugmentation
from refinedet_gluon.data.batches import Batch, SampleRequest, make_batch
from refinedet_gluon.runtime.errors import InputError, RunError, format_exit_status, format_option


def load_batches(
    request_batches: Iterable[Sequence[SampleRequest]], augmentation: AnyAugmentation, workers: int
) -> Generator[Batch, None, None]:
    """Yields a batch for each of `request_batches`, in order. If `workers` is 0, this process builds them."""
    if workers == 0:
        yield from (make_batch(requests, augmentation) for requests in request_batches)
        return
    processes = [_start_worker() for _ in range(workers)]
    # A thread per worker reads its pipe, so that the copy overlaps the training step.
    executor, pending = ThreadPoolExecutor(workers), deque[Future[Batch]]()
    try:
        for index, (process, requests) in enumerate(zip(cycle(processes), request_batches)):
            batch = pending.popleft().result() if len(pending) == workers else None
            # A worker keeps its first augmentation, which may cache images.
            pending.append(
                executor.submit(_request_batch, process, requests, augmentation if index < workers else None)
            )
            if batch is not None:
                yield batch
        yield from (future.result() for future in pending)
    finally:
        for process in processes:
            process.kill()
        executor.shutdown()
        for process in processes:
            process.communicate()  # closes the pipes and reaps the process


def _start_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # SIGINT goes only to the trainer, which saves and then kills its workers
    )


def _request_batch(
    process: subprocess.Popen[bytes], requests: Sequence[SampleRequest], augmentation: AnyAugmentation | None
) -> Batch:
    assert process.stdin and process.stdout
    try:
        pickle.dump((requests, augmentation), process.stdin)
        process.stdin.flush()
        reply = pickle.load(process.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError):
        cause = format_exit_status(process.wait())
        raise RunError(
            f"a loader worker died ({cause}); if memory ran out, lower {format_option('workers')}"
        ) from None
    if isinstance(reply, InputError):
        raise reply
    return reply


def _run_worker() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # schedulers signal every process of a job
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # exit without a traceback if the trainer has exited
    cv2.setNumThreads(1)
    # Redirect stdout to stderr, so that library output cannot corrupt the replies.
    reply_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(OSError, AttributeError):  # a larger pipe is an optimisation that only Linux supports
        fcntl.fcntl(reply_pipe, fcntl.F_SETPIPE_SZ, 2**20)
    augmentation: Any = None
    while True:
        try:
            requests, new_augmentation = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        augmentation = new_augmentation or augmentation
        try:
            reply: Batch | InputError = make_batch(requests, augmentation)
        except InputError as error:
            reply = error
        pickle.dump(reply, reply_pipe, protocol=5)
        reply_pipe.flush()


if __name__ == "__main__":
    _run_worker()
