"""`refinedet train` as the scheduler or a server of a job on several machines."""

import os
import signal
from argparse import Namespace


def run(args: Namespace) -> None:
    # With a role set, importing MXNet would run the server immediately, without detecting failed workers.
    role = os.environ.pop("DMLC_ROLE")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from refinedet_gluon.backends.mxnet.parameter_server import run_parameter_server

    os.environ["DMLC_ROLE"] = role
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python cannot run its handler inside MXNet's loop
    run_parameter_server()
