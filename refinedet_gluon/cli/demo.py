"""`refinedet demo`"""

import json
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, groupby, repeat, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from refinedet_gluon.cli.demo_sources import Job, plan_jobs
from refinedet_gluon.cli.error_reporting import report_error
from refinedet_gluon.cli.output import print_lines
from refinedet_gluon.config.class_names import resolve_class_ids
from refinedet_gluon.data.prelabeling import LabelDirectory
from refinedet_gluon.inference.detections import Detections
from refinedet_gluon.inference.detector import Detector
from refinedet_gluon.inference.drawing import write_image
from refinedet_gluon.inference.sources import load_rgb_image
from refinedet_gluon.inference.video import VideoFile, read_camera
from refinedet_gluon.inference.video_writer import open_video_writer
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import write_atomically
from refinedet_gluon.runtime.output_paths import check_output_directory, check_output_file
from refinedet_gluon.runtime.signals import defer_signals

type RecordWriter = Callable[[dict[str, Any]], object]
# The other flags are keywords of `Detector.load`.
_DEMO_FLAGS = ("sources", "out", "json", "no_pictures", "labels")


def run(args: Namespace) -> int:
    jobs, other_paths = plan_jobs(args.sources, args.out)
    if args.labels and (video := next((job for job in jobs if job.is_video), None)):
        raise InputError(f"{video.name}: --labels needs photos; extract its frames, or name only the photos")
    check_output_file("json", args.json)
    check_output_directory("out", args.out)
    options = {name: value for name, value in vars(args).items() if name not in _DEMO_FLAGS}
    # Unreadable images are reported by the main pass.
    calibration = (image for _, image in _read_images((job for job in jobs if not job.is_video), errors=[]))
    detector = Detector.load(calibration=calibration, **options)
    with ExitStack() as stack:
        labels = None
        if args.labels:
            class_ids = resolve_class_ids(args.classes or detector.classes, detector.classes)
            classes = [detector.classes[class_id] for class_id in class_ids]
            labels = stack.enter_context(closing(LabelDirectory(args.out, args.labels, classes)))
            jobs = _select_unlabelled(jobs, labels)
        write_record = stack.enter_context(_open_json_writer(args.json))
        should_stop = stack.enter_context(defer_signals())
        demo = _Demo(
            detector, write_record, should_stop, labels, should_draw=not (args.no_pictures or labels)
        )
        progress = tqdm(jobs, unit="file", leave=False, disable=None if len(jobs) > 1 else True)
        for is_video, group in groupby(demo.iterate_until_stopped(progress), lambda job: job.is_video):
            if is_video:
                for job in group:
                    demo.process_video(job)
            else:
                demo.process_images(group)
        if len(jobs) == len(demo.errors) == 1 and not jobs[0].is_video:
            raise demo.errors[0]  # a mistyped path must not replace earlier results with an empty list
    if other_paths:
        counts = Counter(path.suffix.lower() or "without a suffix" for path in other_paths)
        details = ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(10))
        print_lines(f"{len(other_paths)} files were not read, as they are not images or videos: {details}")
    for error in demo.errors:
        report_error(error)
    # For a camera, Ctrl-C is the normal exit.
    if should_stop() and not any(isinstance(job.source, int) for job in jobs):
        raise KeyboardInterrupt
    return 2 if demo.errors else 0


class _Demo:
    """Streams inputs through the detector. An unreadable input is added to `errors` and skipped."""

    def __init__(
        self,
        detector: Detector,
        write_record: RecordWriter,
        should_stop: Callable[[], bool],
        labels: LabelDirectory | None,
        *,
        should_draw: bool,
    ) -> None:
        self._detector, self._write_record = detector, write_record
        self._should_stop, self._should_draw = should_stop, should_draw
        self._labels = labels
        self.errors: list[InputError] = []

    def iterate_until_stopped[T](self, items: Iterable[T]) -> Iterator[T]:
        return takewhile(lambda _: not self._should_stop(), items)

    def process_images(self, jobs: Iterable[Job]) -> None:
        for job, image, detections in self._detect(_read_images(jobs, self.errors)):
            self._write_result(job, detections)
            if self._labels and detections.size:
                self._labels.add_image(Path(job.name), job.output_path, detections, detections.size)
            if self._should_draw:
                write_image(job.output_path, detections.draw(image))
            counts = (f"{count} {name}" for name, count in Counter(detections.class_names).items())
            self._print_summary(job, ", ".join(counts) or "nothing found")

    def process_video(self, job: Job) -> None:
        with _collect_error(self.errors), ExitStack() as stack:
            video = read_camera(job.source) if isinstance(job.source, int) else VideoFile(job.source)
            if self._should_draw:
                write_frame = stack.enter_context(open_video_writer(job.output_path))
            frames = tqdm(
                self.iterate_until_stopped(self._iterate_until_error(video)),
                unit="frame",
                leave=False,
                disable=None,
            )
            index = -1
            for index, (frame, _, detections) in enumerate(self._detect((x, x.pixels) for x in frames)):
                self._write_result(job, detections, frame=index, time=round(frame.time, 6))
                if self._should_draw:
                    write_frame(frame._replace(pixels=detections.draw(frame.pixels)))
            damaged_count = video.damaged_count if isinstance(video, VideoFile) else 0
            if index >= 0:
                self._print_summary(
                    job, f"{index + 1} frames" + f" ({damaged_count} damaged)" * bool(damaged_count)
                )

    def _iterate_until_error[T](self, items: Iterable[T]) -> Iterator[T]:
        with _collect_error(self.errors):
            yield from items

    def _detect[T](self, items: Iterable[tuple[T, np.ndarray]]) -> Iterator[tuple[T, np.ndarray, Detections]]:
        """Appends the detections to each pair of a key and an image."""
        pending: deque[tuple[T, np.ndarray]] = deque()  # `itertools.tee` would retain dozens of images

        def read_images() -> Iterator[np.ndarray]:
            for key, image in items:
                pending.append((key, image))
                yield image

        return ((*pending.popleft(), detections) for detections in self._detector.stream(read_images()))

    def _write_result(self, job: Job, detections: Detections, **frame_values: float) -> None:
        width, height = detections.size or (0, 0)
        self._write_record(
            {
                "image": job.name,
                **frame_values,
                "width": width,
                "height": height,
                "detections": detections.to_json(),
            }
        )

    def _print_summary(self, job: Job, summary: str) -> None:
        with tqdm.external_write_mode():
            print_lines(
                f"{job.name}: {summary}"
                + (f" -> {job.output_path}" if self._should_draw or self._labels else "")
            )


def _select_unlabelled(jobs: list[Job], labels: LabelDirectory) -> list[Job]:
    """Returns the jobs whose images have no labels yet, each with the image's path in the data set."""
    paths = [labels.plan_image(Path(job.name), job.relative_path) for job in jobs]
    if labelled_count := paths.count(None):
        print_lines(f"{labelled_count} images already have labels, which are kept")
    return [job._replace(output_path=path) for job, path in zip(jobs, paths, strict=True) if path]


def _read_images(jobs: Iterable[Job], errors: list[InputError]) -> Iterator[tuple[Job, np.ndarray]]:
    for job in jobs:
        with _collect_error(errors):
            yield job, load_rgb_image(job.name)


@contextmanager
def _collect_error(errors: list[InputError]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        errors.append(InputError(str(error)))  # its traceback would keep the file's bytes alive


@contextmanager
def _open_json_writer(path: Path | None) -> Iterator[RecordWriter]:
    """Writes a JSON list incrementally, so that memory does not grow with the length of a video."""
    if path is None:
        yield lambda record: None
        return
    with (
        write_atomically(path) as temporary_path,
        open(temporary_path, "w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        separators = chain(["\n"], repeat(",\n"))
        file.write("[")
        yield lambda record: file.write(next(separators) + json.dumps(record, ensure_ascii=False))
        file.write("\n]\n")
