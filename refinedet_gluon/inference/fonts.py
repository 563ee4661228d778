"""Choosing a font that can draw a class name, in any script."""

from functools import cache
from pathlib import Path

from refinedet_gluon.runtime.packages import find_package_directory

# matplotlib ships a photo and a font. They are located without the cost of importing it.
MATPLOTLIB_DATA = find_package_directory("matplotlib") / "mpl-data"
_DEFAULT_FONT_PATH = str(MATPLOTLIB_DATA / "fonts" / "ttf" / "DejaVuSans.ttf")


@cache
def select_font(text: str) -> tuple[str, str]:
    """Returns a font file that has every character of `text`, and `text`. Without one, it transliterates."""
    if text.isascii():
        return _DEFAULT_FONT_PATH, text
    from anyascii import anyascii

    characters = {ord(character) for character in text if character.isprintable()}
    for path in (_DEFAULT_FONT_PATH, *_list_system_fonts()):
        if _has_characters(path, characters):
            return path, text
    return _DEFAULT_FONT_PATH, anyascii(text)


@cache
def _list_system_fonts() -> list[str]:
    """Regular sans-serif fonts come first."""
    from matplotlib.font_manager import findSystemFonts  # slow to import

    paths = sorted(findSystemFonts())
    return sorted(paths, key=lambda path: [word not in Path(path).name for word in ("Sans", "Regular")])


def _has_characters(path: str, characters: set[int]) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return False
    # A colour font has only bitmaps of fixed sizes.
    return font.scalable and all(map(font.get_char_index, characters))
