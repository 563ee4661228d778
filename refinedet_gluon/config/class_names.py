"""Well-known class lists, and matching class names across spellings."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from refinedet_gluon.runtime.errors import InputError, format_option, suggest_choice

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
COCO_CLASSES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee",
    "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch",
    "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard",
    "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase",
    "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
# VOC's names for classes that COCO also has.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def normalize_class_name(name: str) -> str:
    """Removes case, spaces and underscores, and replaces VOC's synonyms with COCO's names."""
    normalized = re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
    return _SYNONYMS.get(normalized, normalized)


def match_classes(names: Sequence[str], known_names: Sequence[str]) -> list[int]:
    """Returns each name's index in `known_names`, or -1. Exact matches take precedence; no index repeats."""
    exact_indices = {name: index for index, name in enumerate(known_names)}
    requested_names = set(names)
    normalized_indices = {
        normalize_class_name(name): index
        for name, index in exact_indices.items()
        if name not in requested_names
    }
    return [
        exact_indices[name]
        if name in exact_indices
        else normalized_indices.pop(normalize_class_name(name), -1)
        for name in names
    ]


def resolve_class_ids(names: str | Iterable[str], classes: Sequence[str]) -> list[int]:
    """Returns the indices in `classes` of a list of names, of one name, or of a string such as "cat,dog"."""
    if not isinstance(names, Iterable):
        raise InputError(f"{format_option('classes', names)}: expected class names")
    if isinstance(names, str):
        names = [names] if names in classes else names.split(",")
    unique_names = list(dict.fromkeys(map(str, names)))
    class_ids = match_classes(unique_names, classes)
    if -1 in class_ids:
        name = unique_names[class_ids.index(-1)]
        raise InputError(
            f"{format_option('classes')}: the model has no class {name!r}; {suggest_choice(name, classes)}"
        )
    return class_ids
