"""Comparing file names and paths as different tools and operating systems write them."""

import re
import unicodedata
from urllib.parse import unquote

from refinedet_gluon.data.images import IMAGE_SUFFIXES

_REMOVED_SUFFIXES = (*IMAGE_SUFFIXES, ".xml")
_PLAIN_PATH = re.compile(r"[\w /.-]*\w", re.ASCII)
# These say what a directory holds, so `images/train` and `train/labels` belong together.
_ROLE_NAME = re.compile(
    r"(jpeg)?images?|imgs?|jpe?gs?|photos?|pictures?|labels?|annotations?|annos?|anns?|xmls?"
)


def split_path(path: str) -> list[str]:
    """Returns the components of a path or URL: percent-decoded, in lower case and NFC (macOS writes NFD)."""
    if "?" in path:  # Label Studio's local-files/?d=PATH, or a signed URL
        path = re.sub(r"^.*/\?d=|(?<=\w)\?\w+=.*", "", path)
    text = unicodedata.normalize("NFC", unquote(path)).lower().replace("\\", "/")
    return [part for part in text.split("/") if part not in ("", ".")] or [""]


def get_name_key(path: str) -> str:
    """Returns the normalised base name without its image suffixes, so `A.JPG.png` gives "a"."""
    is_plain = _PLAIN_PATH.fullmatch(path)  # the usual case, and several times faster
    name = path.rpartition("/")[2].lower() if is_plain else split_path(path)[-1]
    while name.endswith(_REMOVED_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def remove_upload_prefix(name_key: str) -> str:
    """Label Studio puts eight hexadecimal digits before the name of an uploaded image."""
    return re.sub(r"^[0-9a-f]{8}(-|__)", "", name_key)


def remove_role_names(parts: list[str]) -> list[str]:
    return [part for part in parts if not _ROLE_NAME.fullmatch(part)]
