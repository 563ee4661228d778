"""Several machines, on MXNet's parameter server. The usual `DMLC_*` variables give each process its role.

MXNet waits indefinitely for a lost process, so a thread monitors heartbeats: the scheduler monitors every
process, and every process monitors the scheduler.
"""

import ctypes
import itertools
import os
import sys
import threading

import numpy as np

from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.runtime.errors import InputError, format_option
from refinedet_gluon.runtime.framework import mx

_VARIABLES = ("DMLC_ROLE", "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT", "DMLC_NUM_SERVER", "DMLC_NUM_WORKER")
_ALL_NODES = 7  # ps-lite's group of the scheduler, the servers and the workers
_HEARTBEAT_TIMEOUT_SECONDS, _MAX_FAILED_CHECKS = 15, 3


class ParameterServerGroup(ProcessGroup):
    def __init__(self, store_type: str) -> None:
        if missing := [name for name in _VARIABLES if name not in os.environ]:
            raise InputError(
                f"{format_option('kv_store', store_type)}: {missing[0]} is not set; see docs/gpus.md"
            )
        os.environ.setdefault("PS_HEARTBEAT_INTERVAL", "1")
        self.store = mx.kv.create(store_type)
        self._is_worker = os.environ["DMLC_ROLE"] == "worker"
        if self._is_worker:
            self.rank, self.world_size = self.store.rank, self.store.num_workers
        self._broadcast_keys = (f"broadcast{index}" for index in itertools.count())
        self._closing = threading.Event()
        self._monitor = threading.Thread(
            target=self._monitor_heartbeats, args=[format_option("resume", True)], daemon=True
        )
        self._monitor.start()

    def destroy(self) -> None:
        """Freeing the workers' stores is what ends the servers and the scheduler."""
        if self._is_worker:
            mx.nd.waitall()
            self.store._barrier()
        self._closing.set()
        self._monitor.join()
        mx.base.check_call(mx.base._LIB.MXKVStoreFree(self.store.handle))
        self.store.handle = ctypes.c_void_p()

    def _broadcast(self, array: np.ndarray) -> np.ndarray:
        key, value = next(self._broadcast_keys), mx.nd.array(array)
        self.store.init(key, value)  # the store keeps rank 0's value
        self.store.pull(key, out=value)
        return value.asnumpy()

    def _monitor_heartbeats(self, resume_option: str) -> None:
        timeout = int(os.environ.get("PS_HEARTBEAT_TIMEOUT") or _HEARTBEAT_TIMEOUT_SECONDS)
        dead_node_count, failed_check_count = ctypes.c_int(), 0
        while not self._closing.wait(1):
            mx.base._LIB.MXKVStoreGetNumDeadNode(
                self.store.handle, _ALL_NODES, ctypes.byref(dead_node_count), timeout
            )
            # A node that has just joined has no heartbeat yet, so one failed check is not enough.
            failed_check_count = failed_check_count + 1 if dead_node_count.value else 0
            if failed_check_count == _MAX_FAILED_CHECKS:
                # The main thread is blocked inside MXNet, where no exception can reach it.
                message = (
                    f"a process of this job has been silent for {timeout} s; restart with {resume_option}"
                )
                print("error:", message, file=sys.stderr, flush=True)
                os._exit(1)


def run_parameter_server() -> None:
    """Runs the scheduler or a server until the workers have finished."""
    group = ParameterServerGroup("dist")
    mx.kvstore.KVStoreServer(group.store).run()
    group.destroy()
