"""Reading video a frame at a time, from a file or a camera."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from refinedet_gluon.data.images import MAX_PIXELS
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import wrap_read_errors

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".h265", ".hevc"),
)
_DEFAULT_FRAME_RATE = Fraction(30)
# A playlist under a video's name could otherwise make FFmpeg open other files and URLs.
_CONTAINER_OPTIONS = {"protocol_whitelist": "none"}


class Frame(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) upright RGB
    time: float  # in seconds from the first frame
    duration: float
    pixel_aspect_ratio: Fraction = Fraction(1)


class VideoFile:
    """Iterating yields the frames, and skips those that cannot be decoded."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.damaged_count = 0

    def __iter__(self) -> Iterator[Frame]:
        """Raises `InputError` if there is no frame, or after the last one if the file is truncated."""
        import av  # slow to import

        frame_count = 0
        with ExitStack() as stack, suppress(av.FFmpegError, OSError):  # FFmpeg may seek outside a short file
            with wrap_read_errors(self._path):
                file = stack.enter_context(open(self._path, "rb"))
            container = stack.enter_context(av.open(file, options=_CONTAINER_OPTIONS))
            if stream := container.streams.best("video"):
                for frame in _add_timing(self._decode_frames(container, stream), stream):
                    frame_count += 1
                    yield frame
        if not frame_count:
            raise InputError(f"{self._path}: cannot read any frame; convert it to MP4")

    def _decode_frames(self, container: Any, stream: Any) -> Iterator[Any]:
        import av

        if stream.cctx is None:
            return
        stream.cctx.options = {"max_pixels": str(MAX_PIXELS)}
        declared_seconds = max(
            (container.duration or 0) / av.time_base, float(stream.frames / (stream.average_rate or np.inf))
        )
        start_seconds, read_seconds = (container.start_time or 0) / av.time_base, 0.0
        with suppress(av.FFmpegError):  # the container ends here; the duration shows whether it should
            for packet in container.demux():  # sound may outlast the frames
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end_seconds = float((timestamp + (packet.duration or 0)) * packet.time_base)
                    read_seconds = max(read_seconds, end_seconds - start_seconds)
                if packet.stream is stream:
                    try:
                        frames = packet.decode()
                    except av.FFmpegError:
                        self.damaged_count += 1
                    else:
                        self.damaged_count += sum(frame.is_corrupt for frame in frames)
                        yield from frames
        # The declared duration is an estimate, hence the tolerance.
        if 0 < read_seconds < 0.9 * declared_seconds - 0.2:
            raise InputError(
                f"{self._path}: truncated after {read_seconds:.1f} of {declared_seconds:.1f} seconds; "
                "copy it again"
            )


def read_camera(index: int) -> Iterator[Frame]:
    """Frames have the time at which they were read."""
    capture, start_time = cv2.VideoCapture(index), None
    try:
        while (pixels := capture.read()[1]) is not None:
            start_time = start_time or time.monotonic()
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
            yield Frame(pixels, time.monotonic() - start_time, float(1 / _DEFAULT_FRAME_RATE))
    finally:
        capture.release()
    if start_time is None:
        raise InputError(f"camera {index}: cannot read any frame; check that it is connected and not in use")


def _add_timing(frames: Iterator[Any], stream: Any) -> Iterator[Frame]:
    """Timestamps may be missing, or restart where recordings were joined. The result's always increase."""
    default_duration = float(1 / (stream.guessed_rate or _DEFAULT_FRAME_RATE))
    offset, previous_time, next_time = None, -1.0, 0.0
    for frame in frames:
        if frame.time is not None and (offset is None or frame.time + offset <= previous_time):
            offset = next_time - frame.time
        previous_time = next_time if frame.time is None or offset is None else frame.time + offset
        duration = float((frame.duration or 0) * (frame.time_base or 0)) or default_duration
        next_time = previous_time + duration
        pixels, is_transposed = _orient_frame(frame)
        aspect_ratio = Fraction(stream.sample_aspect_ratio or 1) ** (-1 if is_transposed else 1)
        yield Frame(pixels, previous_time, duration, aspect_ratio)


def _orient_frame(frame: Any) -> tuple[np.ndarray, bool]:
    """Applies the display matrix, which maps (x, y) to (a x + c y, b x + d y)."""
    pixels = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels, False
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    if is_transposed := abs(b) > abs(a):
        pixels, a, d = cv2.transpose(pixels), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]), is_transposed
