"""`refinedet serve`, on loopback."""

import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import requests
from support import PHOTO, PLUGIN, ROOT, assert_same_detections, write_file

from refinedet_gluon import Detector
from refinedet_gluon.deploy import worker_options
from refinedet_gluon.deploy.server import plan
from refinedet_gluon.runtime.cuda import Gpu
from refinedet_gluon.weights.model_file import write_model

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="the model server needs Java")
http = requests.Session()
http.trust_env = False  # no proxies
IMAGE = PHOTO.read_bytes()


@contextmanager
def launch_server(*flags, python_path=()):
    command = [sys.executable, "-m", "refinedet_gluon", "serve", "--port=0", "--workers=1", *map(str, flags)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*python_path, ROOT]))}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_url(process):
    return next(
        (line.split()[1] for line in process.stdout if line.startswith("serving")), None
    ) or pytest.fail(process.stderr.read())


def list_running(processes):
    return [p for p in psutil.wait_procs(processes, timeout=5)[1] if p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def small_flags(small_model):
    write_model("small.params", small_model)
    return ("--model", "small.params", *PLUGIN)


@needs_java
def test_requests_worker_death_and_shutdown():
    expected = Detector.load(precision="fp32", thresh=0.02)(IMAGE).to_json()
    with launch_server("--precision=fp32", "--batch-size=4") as process:
        url, text = read_url(process), base64.encodebytes(IMAGE).decode()
        form_type = {"Content-Type": "application/x-www-form-urlencoded"}
        valid = [
            {"data": IMAGE, "params": {"thresh": 0.02}, "headers": form_type},
            {"files": {"photo": IMAGE}, "data": {"thresh": "0.02"}},
            {"json": {"data": text, "thresh": 0.02}},
            {"json": {"image": f"data:image/jpeg;base64,{text}"}, "params": {"thresh": 0.02}},
        ]
        invalid = {
            "'threshold'": {"data": IMAGE, "params": {"threshold": 0.1}},
            "repeated": {"files": [("data", IMAGE), ("data", IMAGE)]},
            "'url'": {"json": {"url": "a.jpg"}},
            "from 0 to 1": {"files": {"data": IMAGE}, "data": {"thresh": "50"}},
            "base64": {"json": {"data": "?"}},
            "not valid JSON": {"data": b'{"data": '},
            "malformed": {"data": "a=%zz", "headers": form_type},
            "not a readable image": {"data": IMAGE[:300]},
        }
        with ThreadPoolExecutor(12) as pool:
            responses = list(
                pool.map(lambda x: http.post(url, **x), [{"data": IMAGE}, *valid, *invalid.values()])
            )
        assert_same_detections(responses[0].json(), [x for x in expected if x["score"] >= 0.5])
        assert len(expected) > len(responses[0].json())
        for response in responses[1:5]:
            assert response.headers["Content-Type"].startswith("application/json")
            assert_same_detections(response.json(), expected)
        for expected_text, response in zip(invalid, responses[5:], strict=True):
            assert response.status_code == 400 and expected_text in response.json()["message"]
        assert http.get(url.replace("predictions/detector", "ping")).json() == {"status": "Healthy"}

        processes = psutil.Process(process.pid).children(recursive=True)
        assert not [x for p in processes for x in p.net_connections("inet") if x.status == "LISTEN"]
        worker = next(p for p in processes if any("libmxnet" in x.path for x in p.memory_maps()))
        with ThreadPoolExecutor(1) as pool:
            worker.suspend()  # so that it holds the request when it dies
            response = pool.submit(http.post, url, data=IMAGE)
            time.sleep(0.5)
            worker.kill()
            time.sleep(0.2)
            processes = psutil.Process(process.pid).children(recursive=True)
            process.terminate()  # an open request is still answered
            status = response.result().status_code
        assert (process.wait(30), list_running(processes)) == (0, [])
        assert status == 200


@needs_java
@pytest.mark.parametrize("victim", ["serve", "java"])
def test_killing_either_process_ends_all(small_flags, victim):
    with launch_server(*small_flags) as process:
        read_url(process)
        processes = psutil.Process(process.pid).children(recursive=True)
        os.kill(
            process.pid if victim == "serve" else next(p.pid for p in processes if p.name() == "java"),
            signal.SIGKILL,
        )
        assert (process.wait(30), list_running(processes)) == (1 if victim == "java" else -9, [])


@needs_java
def test_worker_that_cannot_load_is_an_error_with_its_cause(small_flags):
    hook = "import os, sys\nif 'MXNET_USE_OPERATOR_TUNING' in os.environ: sys.modules['cv2'] = None"  # set in workers
    write_file("hooks/sitecustomize.py", hook)
    with launch_server(*small_flags, python_path=[Path("hooks").resolve()]) as process:
        output, error = process.communicate(timeout=120)
    assert (process.returncode, output, error.count("\n")) == (1, "", 1) and "cv2" in error


@needs_java
def test_invalid_input_is_a_one_line_error(refinedet):
    with socket.create_server(("127.0.0.1", 0)) as other:
        refinedet("serve", "--port", other.getsockname()[1]).assert_error("--port")
    refinedet("serve", "--port", 0, "--model", "missing.params").assert_error("missing.params")
    refinedet("serve", "--port", 0, "--gpus", 63).assert_error("--gpus 63")


@pytest.mark.parametrize(
    ("core_count", "gigabytes", "expected"),
    [(1, 8, (1, 1)), (2, 8, (2, 1)), (12, 64, (6, 2)), (64, 64, (8, 8)), (8, 2, (1, 8))],
)
def test_workers_use_every_core_within_memory(monkeypatch, core_count, gigabytes, expected):
    monkeypatch.setattr(plan, "count_usable_cores", lambda: core_count)
    monkeypatch.setattr(plan, "get_memory_limit", lambda: gigabytes * 2**30)
    assert tuple(vars(plan.ServerPlan.choose()).values())[:2] == expected


@pytest.mark.parametrize(
    ("capabilities", "expected_id"), [([], None), ([(9, 0)], None), ([(9, 0), (8, 0)], 1), ([(7, 5)], 0)]
)
def test_worker_takes_only_a_gpu_that_mxnet_can_use(monkeypatch, capabilities, expected_id):
    write_file("options.json", '{"thresh": 0.5, "precision": "fp32"}')
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(worker_options, "find_gpus", lambda: [Gpu("", x) for x in capabilities])
    monkeypatch.setattr(worker_options, "list_mxnet_wheels", lambda: ["mxnet-cu112"])
    monkeypatch.setattr(worker_options, "count_usable_cores", lambda: 64)
    assert worker_options.read_worker_options(".", 2).gpu_id == expected_id
    assert (os.environ["OMP_NUM_THREADS"] == "1") == (expected_id is not None)
