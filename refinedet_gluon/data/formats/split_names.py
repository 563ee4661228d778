"""Recognising a split in the name of a file or directory."""

import re

UNSPLIT = "all"  # the split of images whose paths name none
_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}


def infer_split(relative_path: str) -> str:
    """Returns the split that a path such as "valid/images" or "instances_train2017.json" names."""
    words = re.findall(r"[a-z]+", relative_path.lower())
    return next((_SPLIT_BY_WORD[word] for word in reversed(words) if word in _SPLIT_BY_WORD), UNSPLIT)


def is_split_name(word: str) -> bool:
    return word.lower() in _SPLIT_BY_WORD
