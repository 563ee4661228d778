"""Sets the environment of the test processes. Import it before MXNet, which reads its thread count once."""

import os
from pathlib import Path

from refinedet_gluon.runtime.cpu import get_thread_count

ROOT = Path(__file__).resolve().parent.parent

if worker_count := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ["OMP_NUM_THREADS"] = str(max(1, get_thread_count() // int(worker_count)))

# pytest's warning filters do not reach the commands that tests start. This variable takes exact module names.
os.environ["PYTHONWARNINGS"] = ",".join(
    "error:::" + ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for pattern in ("refinedet_gluon/**/*.py", "refinedet_gluon/symbols/*.py", "benchmarks/*.py")
    for path in ROOT.glob(pattern)
)
