"""MXNet's RecordIO container, read without MXNet."""

import struct
from typing import BinaryIO

import numpy as np

from refinedet_gluon.runtime.errors import InputError

_MAGIC = struct.pack("<I", 0xCED7230A)
_IMAGE_HEADER = struct.Struct("<IfQQ")  # label count, a scalar label, and two ids


def read_record(file: BinaryIO, location: str) -> tuple[int, np.ndarray, bytes]:
    """Returns the next record's id, labels and encoded image. `location` is for error messages."""
    chunks, is_last = [], False
    try:
        while not is_last:
            magic, length_and_flag = struct.unpack("<4sI", file.read(8))
            length, is_last = length_and_flag & (2**29 - 1), length_and_flag >> 29 in (0, 3)
            if magic != _MAGIC or len(chunk := file.read(length)) < length:
                raise ValueError
            chunks.append(chunk)
            file.read(-length % 4)
        payload = _MAGIC.join(chunks)  # the writer splits a record wherever it contains the magic number
        label_count, _, record_id, _ = _IMAGE_HEADER.unpack_from(payload)
        labels = np.frombuffer(payload, "<f4", label_count, _IMAGE_HEADER.size)
    except (ValueError, struct.error):
        raise InputError(f"{location}: not RecordIO, or truncated; copy or pack the file again") from None
    return record_id, labels, payload[_IMAGE_HEADER.size + labels.nbytes :]
