"""The real model server, on loopback, in a Python that cannot import this package."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image
from support import (
    PHOTO,
    SERVING_PYTHONS,
    assert_same_detections,
    find_free_ports,
    read_json,
    write_file,
    write_rotated_image,
)

from refinedet_gluon.cli.main import run

pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="the model server needs Java")
http = requests.Session()
http.trust_env = False  # no proxies


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A directory with an archive and its configuration, which every interpreter serves."""
    directory = tmp_path_factory.mktemp("store")
    assert run(["export", "--format", "mar", "--out", str(directory / "single"), "--thresh", "0.1"]) == 0
    return directory


@pytest.fixture(scope="module", params=SERVING_PYTHONS, ids=lambda path: Path(path).parts[-3])
def server(request, store, tmp_path_factory):
    """Serves `single`, and `batched` four at a time. Yields the predictions' URL."""
    directory = tmp_path_factory.mktemp("server")
    shutil.copytree(store, directory, dirs_exist_ok=True)
    inference, management = (f"127.0.0.1:{port}" for port in islice(find_free_ports(), 2))
    config = directory / "config.properties"
    text = config.read_text().replace("127.0.0.1:8080", inference).replace("127.0.0.1:8081", management)
    config.write_text(text + "default_workers_per_model=1\n")
    write_file(directory / "hide/refinedet_gluon.py", "raise ImportError('not on this machine')")
    environment = {
        **os.environ,
        "TMPDIR": str(directory),
        "TEMP": str(directory),
        "PYTHONPATH": str(directory / "hide"),
    }
    command = [request.param, "-m", "mms.model_server", "--start", "--foreground", "--mms-config", config]
    command += ["--model-store", directory, "--models", "single=single.mar"]
    with open(directory / "server.log", "w") as log:
        process = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        options = {"url": "single.mar", "model_name": "batched", "batch_size": 4, "max_batch_delay": 5000}
        for _ in range(120):
            with suppress(requests.ConnectionError):
                options.update(initial_workers=1, synchronous="true")
                http.post(f"http://{management}/models", params=options, timeout=120).raise_for_status()
                break
            time.sleep(0.5)
        yield f"http://{inference}/predictions"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def post_request(url, **upload):
    response = http.post(url, timeout=60, **upload)
    return response.status_code, json.loads(response.content)


@pytest.fixture
def run_demo(refinedet):
    def detect(path):
        refinedet(
            "demo", path, "--precision", "fp32", "--thresh", 0.1, "--json", "detections.json", "--no-pictures"
        ).assert_success()
        return read_json("detections.json")[0]["detections"]

    return detect


def test_raw_and_multipart_uploads_match_the_demo(server, run_demo):
    photo, expected = PHOTO.read_bytes(), run_demo(PHOTO)
    mislabelled = {"data": photo, "headers": {"Content-Type": "application/json"}}
    for upload in ({"data": photo}, {"files": {"data": photo}}, {"files": {"image": photo}}, mislabelled):
        status, body = post_request(f"{server}/single", **upload)
        assert status == 200 and body
        assert_same_detections(body, expected)
    assert post_request(f"{server}/single", data=b"")[0] == 400


def test_corrupt_image_does_not_fail_its_batch(server, run_demo):
    Image.open(PHOTO).crop((0, 0, 512, 400)).save("crop.png")
    Image.new("RGB", (40, 30)).save("blank.png")
    files = [PHOTO, write_file("truncated.jpg", PHOTO.read_bytes()[:9000]), "crop.png", "blank.png"]
    with ThreadPoolExecutor(4) as pool:
        responses = list(
            pool.map(lambda file: post_request(f"{server}/batched", data=Path(file).read_bytes()), files)
        )
    assert [status for status, _ in responses] == [200, 400, 200, 200]
    assert "not a readable image" in responses[1][1]["message"]
    assert responses[3][1] == run_demo("blank.png") == []
    for index in (0, 2):
        assert_same_detections(responses[index][1], run_demo(files[index]))


def test_all_eight_exif_orientations_give_the_same_boxes(server, run_demo, tmp_path):
    upright = np.asarray(Image.open(PHOTO))
    expected = run_demo(write_rotated_image(tmp_path / "upright.png", upright, 1))
    for orientation in range(1, 9):
        _, body = post_request(
            f"{server}/single",
            data=write_rotated_image(tmp_path / "a.png", upright, orientation).read_bytes(),
        )
        assert_same_detections(body, expected)


def test_upload_larger_than_the_default_limit_is_accepted(server, run_demo, tmp_path):
    Image.open(PHOTO).resize((3000, 4000)).save("big.bmp")
    status, body = post_request(f"{server}/single", data=(tmp_path / "big.bmp").read_bytes())
    assert status == 200 and body[0]["box"][3] > 3500
    assert_same_detections(body, run_demo("big.bmp"))
