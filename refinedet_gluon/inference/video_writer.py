"""Writing H.264 in MP4, which browsers play."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from refinedet_gluon.inference.video import Frame
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import write_atomically

_TICKS_PER_SECOND = 90_000
_BT601 = 6  # FFmpeg's code for the matrix with which it converts RGB; players assume another for HD video


@contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[Frame], None]]:
    """Yields a function that appends a frame at its own time. Without frames, no file is written."""
    import av  # slow to import

    durations: dict[int, int] = {}  # of the frames in the encoder, by their timestamps
    container: Any = None
    last_timestamp = -1

    def encode_frame(frame: Any) -> None:
        for packet in container.streams.video[0].encode(frame):
            packet.duration = durations.pop(packet.pts)
            container.mux(packet)

    def write_frame(frame: Frame) -> None:
        nonlocal container, last_timestamp
        # Chroma subsampling needs even sides.
        padding = [(0, side % 2) for side in frame.pixels.shape[:2]]
        pixels = np.pad(frame.pixels, [*padding, (0, 0)], "edge") if np.any(padding) else frame.pixels
        if container is None:
            temporary_path = stack.enter_context(write_atomically(path))
            container = stack.enter_context(
                av.open(str(temporary_path), "w", options={"movflags": "+faststart"})
            )
            _add_stream(container, frame._replace(pixels=pixels), path)
            stack.callback(encode_frame, None)
        video_frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        last_timestamp = max(round(frame.time * _TICKS_PER_SECOND), last_timestamp + 1)
        video_frame.pts, video_frame.time_base = last_timestamp, Fraction(1, _TICKS_PER_SECOND)
        durations[last_timestamp] = round(frame.duration * _TICKS_PER_SECOND)
        encode_frame(video_frame)

    with ExitStack() as stack:
        yield write_frame


def _add_stream(container: Any, frame: Frame, path: Path) -> None:
    import av

    # Reordered frames would make the duration wrong at a variable frame rate.
    options = {"preset": "veryfast", "crf": "21", "bf": "0"}
    stream = container.add_stream("libx264", Fraction(1 / frame.duration).limit_denominator(1001), options)
    stream.cctx.height, stream.cctx.width = frame.pixels.shape[:2]
    context = stream.cctx
    stream.time_base = context.time_base = Fraction(1, _TICKS_PER_SECOND)
    context.pix_fmt, context.colorspace, context.sample_aspect_ratio = (
        "yuv420p",
        _BT601,
        frame.pixel_aspect_ratio,
    )
    try:
        container.start_encoding()
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise InputError(
            f"{path}: cannot encode frames of {context.width}x{context.height} as H.264"
        ) from None
