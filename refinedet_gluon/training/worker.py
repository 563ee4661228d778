"""The entry point of the processes that the launcher starts. The argument is a socket's file descriptor."""

import logging.handlers
import os
import sys
import traceback
from multiprocessing.connection import Connection
from types import SimpleNamespace

from refinedet_gluon.runtime.errors import InputError, RunError, uses_flags
from refinedet_gluon.training.events import TrainingEvent
from refinedet_gluon.training.log import logger
from refinedet_gluon.training.train import train


def run_worker(connection: Connection) -> None:
    def relay_event(event: TrainingEvent) -> bool:
        connection.send(event)
        return connection.recv()

    arguments, has_callbacks, caller_uses_flags = connection.recv()
    uses_flags.set(caller_uses_flags)
    logger.addHandler(logging.handlers.QueueHandler(SimpleNamespace(put_nowait=connection.send)))
    try:
        connection.send(train(**arguments, callbacks=[relay_event] * has_callbacks))
    except (InputError, RunError) as error:
        connection.send(error)


if __name__ == "__main__":
    try:
        run_worker(Connection(int(sys.argv[1])))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # a normal exit could wait for the other ranks; the launcher has any result by now
