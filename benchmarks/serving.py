"""`refinedet serve` beside `Detector` and beside GluonCV in the same server, and a check under bursts."""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import time
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import numpy as np

from benchmarks.harness import describe_hardware
from refinedet_gluon.data.formats.file_tree import FileTree
from refinedet_gluon.deploy.server.plan import MODEL_NAME, ServerPlan
from refinedet_gluon.deploy.server.serve import bind_socket, run_until_signal, serve_archive

_ROUNDS, _CLIENT_COUNTS = 5, (1, 8)
_COMMAND = (sys.executable, "-m", "refinedet_gluon")


def serve_peer() -> None:
    async def write_archive() -> None:
        model = {"modelName": MODEL_NAME, "handler": "benchmarks.gluoncv_handler:handle"}
        with zipfile.ZipFile(Path(directory, f"{MODEL_NAME}.mar"), "w") as archive:
            archive.writestr("MAR-INF/MANIFEST.json", json.dumps({"runtime": "python", "model": model}))

    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with TemporaryDirectory() as directory, bind_socket("127.0.0.1", 0) as listener:
        line = f"serving http://127.0.0.1:{listener.getsockname()[1]}/predictions/{MODEL_NAME}"
        run_until_signal(
            serve_archive(
                Path(directory), ServerPlan.choose(), listener, write_archive, lambda: print(line, flush=True)
            )
        )


@contextmanager
def start_server(*command: str) -> Iterator[str]:
    """Yields its URL."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[1] for line in process.stdout or () if line.startswith("serving"))
        finally:
            process.terminate()


async def measure_load(
    url: str, images: Sequence[bytes], client_count: int, seconds: float
) -> tuple[float, list[float]]:
    """Returns the requests per second, and each one's latency. A client has one open request."""
    queue, latencies, start = cycle(images), [], time.perf_counter()

    async def run_client() -> None:
        while (request_start := time.perf_counter()) < start + seconds:
            async with session.post(url, data=next(queue)) as response:
                await response.read()
            latencies.append(time.perf_counter() - request_start)

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(run_client() for _ in range(client_count)))
    return len(latencies) / (time.perf_counter() - start), latencies


async def check_bursts(url: str, expected: dict[str, list], request_count: int) -> Counter:
    """Alternates 6 requests in turn with 8 at once, 5% of them damaged. Counts the outcomes."""
    rng, outcomes = random.Random(0), Counter[str]()

    async def send_request() -> None:
        content, is_damaged = Path(path := rng.choice(list(expected))).read_bytes(), rng.random() < 0.05
        async with session.post(url, data=content[:300] if is_damaged else content) as response:
            detections = await response.json()
        if is_damaged or response.status != 200:
            outcomes[f"{'damaged' if is_damaged else 'valid'} image: status {response.status}"] += 1
            return
        actual_boxes, expected_boxes = ([x["box"] for x in items] for items in (detections, expected[path]))
        is_equal = [x["class"] for x in detections] == [x["class"] for x in expected[path]]
        is_equal = is_equal and np.allclose(actual_boxes, expected_boxes, atol=0.05)
        outcomes[f"valid image: {'the same boxes as' if is_equal else 'OTHER boxes than'} the demo"] += 1

    async with aiohttp.ClientSession() as session:
        while outcomes.total() < request_count:
            for _ in range(6):
                await send_request()
            await asyncio.gather(*(send_request() for _ in range(8)))
    return outcomes


def compare_speed(paths: list[str], precision: str, seconds: float) -> None:
    from refinedet_gluon import Detector  # the peer's process must not load MXNet

    images, detector = [Path(path).read_bytes() for path in paths], Detector.load(precision=precision)
    rates: dict[tuple[str, int], list[float]] = {}
    latencies: dict[tuple[str, int], list[float]] = {}
    with ExitStack() as stack:
        urls = {
            "refinedet serve": stack.enter_context(
                start_server(*_COMMAND, "serve", "--port=0", f"--precision={precision}")
            ),
            "GluonCV": stack.enter_context(start_server(sys.executable, "-m", __spec__.name, "--peer")),
        }
        for round_index in range(_ROUNDS + 1):
            if round_index == 1:  # the first round only warms up
                rates, latencies = {}, {}
            queue, times = cycle(images), [time.perf_counter()]
            while times[-1] < times[0] + seconds / _ROUNDS:
                detector(next(queue))
                times.append(time.perf_counter())
            results = {("Detector", 1): ((len(times) - 1) / (times[-1] - times[0]), np.diff(times).tolist())}
            for name, url in urls.items():
                for count in _CLIENT_COUNTS:
                    results[name, count] = asyncio.run(measure_load(url, images, count, seconds / _ROUNDS))
            for key, (rate, values) in results.items():
                rates.setdefault(key, []).append(rate)
                latencies.setdefault(key, []).extend(values)
    print(
        f"{describe_hardware()}, {detector.precision}\n"
        "| Interface | Clients | Images/s | Median ms | 99th percentile ms |"
    )
    for (name, count), values in rates.items():
        median, tail = 1000 * np.percentile(latencies[name, count], [50, 99])
        print(f"| {name} | {count} | {statistics.median(values):.1f} | {median:.0f} | {tail:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="?", help="a directory of photos")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--seconds", type=float, default=20, help="for each row; 0 skips the timing")
    parser.add_argument("--requests", type=int, default=5000, help="in bursts, at batch size 8")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return serve_peer()
    paths, precision_flag = FileTree(args.images).list_images()[:200], f"--precision={args.precision}"
    if args.seconds:
        compare_speed(paths, args.precision, args.seconds)
    if args.requests:
        with TemporaryDirectory() as directory:
            flags = ["--no-pictures", precision_flag, f"--json={directory}/a.json"]
            subprocess.run([*_COMMAND, "demo", *paths, *flags], check=True, stdout=subprocess.DEVNULL)
            expected = {
                x["image"]: x["detections"] for x in json.loads(Path(directory, "a.json").read_text())
            }
        with start_server(*_COMMAND, "serve", "--port=0", "--batch-size=8", precision_flag) as url:
            print(dict(asyncio.run(check_bursts(url, expected, args.requests))))


if __name__ == "__main__":
    main()
