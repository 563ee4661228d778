import socket
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from support import PHOTO, read_json, write_file, write_video

from refinedet_gluon import InputError
from refinedet_gluon.inference.video import Frame, VideoFile
from refinedet_gluon.inference.video_writer import open_video_writer

UPRIGHT = cv2.resize(cv2.imread(str(PHOTO)), (64, 96), interpolation=cv2.INTER_AREA)[..., ::-1]


def assert_similar(actual, expected):
    assert actual.shape == expected.shape and np.abs(actual.astype(int) - expected).mean() < 12


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotation_tag_is_applied(quarter_turns, is_mirrored):
    stored = np.rot90(UPRIGHT[:, ::-1] if is_mirrored else UPRIGHT, -quarter_turns)
    [frame] = VideoFile(write_video("a.mp4", [stored], rotation=(90 * quarter_turns, is_mirrored)))
    assert_similar(frame.pixels, UPRIGHT)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libsvtav1"), ("a.ts", "libx264"), ("a.h264", "libx264"), ("a.webm", "libvpx-vp9")],
)
def test_codecs_and_containers(name, codec):
    frames = list(VideoFile(write_video(name, [UPRIGHT] * 4, rate=25, codec=codec)))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.08, 0.12])
    assert_similar(frames[-1].pixels, UPRIGHT)


@pytest.mark.parametrize(("rate", "times"), [(Fraction(119953, 1000), None), (25, [0, 0.04, 1.5, 1.54, 4])])
def test_written_video_is_h264_with_the_timing_of_its_source(rate, times):
    source = list(
        VideoFile(write_video("in.mkv" if times else "in.mp4", [UPRIGHT] * 5, rate=rate, times=times))
    )
    with open_video_writer(Path("out.mp4")) as write_frame:
        for frame in source:
            write_frame(frame._replace(pixels=frame.pixels[:95, :63]))
    frames = list(VideoFile(Path("out.mp4")))
    assert [frame.time for frame in frames] == pytest.approx(times or [n / rate for n in range(5)], abs=1e-4)
    assert_similar(frames[0].pixels, UPRIGHT)
    with av.open("out.mp4") as container:
        context = container.streams.video[0].cctx
        assert (context.name, context.pix_fmt) == ("h264", "yuv420p")
    content = Path("out.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")  # so that a browser can start before the end


def test_failed_writer_leaves_no_file():
    with pytest.raises(KeyError), open_video_writer(Path("out.mp4")) as write_frame:
        write_frame(Frame(UPRIGHT, 0, 0.04))
        raise KeyError
    assert list(Path().iterdir()) == []


def test_demo_continues_after_a_damaged_frame_and_counts_other_files(refinedet):
    Path("in").mkdir()
    path = write_video("in/a.mp4", [np.roll(UPRIGHT, n) for n in range(6)], options={"g": "1"})
    with av.open(str(path)) as container:
        packet = list(container.demux())[2]
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    write_file(path, bytes(content))
    write_file("in/scan.dng", "")
    output = refinedet("demo", "in", "--json", "a.json").assert_success()
    assert "5 frames (1 damaged)" in output and "1 .dng" in output and len(read_json("a.json")) == 5


def test_playlist_named_as_a_video_opens_no_connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        path = write_file("a.m3u8", f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n")
        with pytest.raises(InputError, match="cannot read any frame"):
            list(VideoFile(path))
        with pytest.raises(BlockingIOError):
            server.accept()
