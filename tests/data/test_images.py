import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from support import PHOTO, make_scenes, write_rotated_image

from refinedet_gluon import InputError
from refinedet_gluon.data.images import decode_image, read_header, verify_image
from refinedet_gluon.inference.sources import load_rgb_image


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    upright = make_scenes(1, seed=0)[0].pixels
    data = write_rotated_image(tmp_path / f"a.{suffix}", upright, orientation).read_bytes()
    assert read_header(io.BytesIO(data), "a").size_hw == upright.shape[:2]
    assert np.abs(decode_image(data, "a").astype(int) - upright).mean() < 1


@pytest.mark.filterwarnings("ignore:Palette images")
def test_unusual_images_agree_with_pillow(shared):
    paths = list((shared / "data/images").rglob("*.*"))
    assert len(paths) > 40
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
        if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them
            pixels = np.asarray(image)
            image = Image.fromarray((pixels >> max(int(pixels.max()).bit_length() - 8, 0)).astype(np.uint8))
        decoded = decode_image(path.read_bytes(), path.name)
        assert np.abs(decoded.astype(int) - np.asarray(image.convert("RGB"))).mean() < 1, path


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF"])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5])
def test_truncated_image_error_names_the_file(image_format, fraction):
    buffer = io.BytesIO()
    Image.open(PHOTO).save(buffer, image_format)
    data = buffer.getvalue()[: int(fraction * buffer.tell())]
    with pytest.raises(InputError, match=r"truncated\.jpg: not a readable image"):
        verify_image(io.BytesIO(data), "truncated.jpg")


def test_oversized_image_is_rejected_from_its_header():
    def encode_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    data = (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR" + struct.pack(">II5B", 30_000, 30_000, 8, 2, 0, 0, 0))
        + encode_chunk(b"IDAT")
    )
    with pytest.raises(InputError, match="120 megapixels"):
        decode_image(data, "huge.png")


def encode_with_pillow(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("orientation", [1, 6, 7])
@pytest.mark.parametrize("image_format", ["HEIF", "AVIF"])
def test_heic_and_avif_are_upright(image_format, orientation):
    upright = np.asarray(Image.open(PHOTO).resize((64, 96)))
    stored = Image.open(write_rotated_image("a.png", upright, orientation))
    stored.load()
    if image_format == "HEIF":
        pillow_heif.from_bytes("RGB", stored.size, stored.tobytes()).save(
            buffer := io.BytesIO(), exif=stored.getexif().tobytes(), quality=90
        )
        data = buffer.getvalue()
    else:
        data = encode_with_pillow(stored, "AVIF", exif=stored.getexif(), quality=90)
    assert verify_image(io.BytesIO(data), "a").size_hw == (96, 64)
    assert np.abs(decode_image(data, "a").astype(int) - upright).mean() < 6
    with pytest.raises(InputError, match="not a readable image"):
        decode_image(data[:-500], "a")


@pytest.mark.parametrize("depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("suffix", "mode"), [(".png", "L"), (".tif", "L"), (".png", "RGB"), (".tif", "RGB")])
def test_any_depth_in_a_16_bit_file_gives_the_8_bit_image(suffix, mode, depth):
    image = Image.open(PHOTO).convert(mode)
    pixels = np.asarray(image).astype(np.uint16) << (depth - 8)
    data = cv2.imencode(suffix, pixels[..., ::-1] if mode == "RGB" else pixels)[1].tobytes()
    for source in (data, pixels, *([Image.open(io.BytesIO(data))] if mode == "L" else [])):
        np.testing.assert_array_equal(load_rgb_image(source), image.convert("RGB"))


def test_dark_16_bit_image_and_float_tiff_keep_their_brightness():
    gray = np.arange(48, dtype=np.uint16).reshape(6, 8)
    for pixels in (gray * 257, np.float32(gray / 255)):
        data = encode_with_pillow(Image.fromarray(pixels), "TIFF")
        np.testing.assert_array_equal(decode_image(data, "a")[..., 0], gray)


def test_fourth_band_of_a_tiff_is_dropped():
    image = Image.open(PHOTO).copy()
    image.putalpha(7)
    np.testing.assert_array_equal(decode_image(encode_with_pillow(image, "TIFF"), "a"), Image.open(PHOTO))


@pytest.mark.parametrize("is_progressive", [False, True])
@pytest.mark.parametrize("missing_count", [1, 2, 20, 300])
def test_jpeg_without_its_last_bytes_is_read(capfd, missing_count, is_progressive):
    data = encode_with_pillow(Image.open(PHOTO), "JPEG", progressive=is_progressive)
    difference = decode_image(data[:-missing_count], "a").astype(int) - decode_image(data, "a")
    assert np.abs(difference[:-32]).mean() < 0.1 and capfd.readouterr().err == ""
