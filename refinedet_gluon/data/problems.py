"""Warnings about what was skipped, repaired or assumed while reading labels."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from refinedet_gluon.runtime.errors import escape_text


class WarningCategory(StrEnum):
    IMAGE_SKIPPED = "images skipped"
    BOX_SKIPPED = "boxes skipped"
    BOX_REPAIRED = "boxes repaired"
    BACKGROUND = "images with no label file, read as background"
    LEAKED = "validation or test images that are also in the training split"
    UNUSED = "files not used"
    NOTE = "notes"


class DataWarning(NamedTuple):
    category: WarningCategory
    message: str  # starts with the file's name


def summarize_warnings(problems: Sequence[DataWarning], max_examples: int | None = 3) -> list[str]:
    """Returns lines with each category's count and its first `max_examples` messages, or all if None."""
    lines = []
    for category in WarningCategory:
        if messages := [
            f"  {escape_text(problem.message)}" for problem in problems if problem.category is category
        ]:
            lines += [f"{category}: {len(messages)}", *messages[:max_examples]]
            if max_examples is not None and len(messages) > max_examples:
                lines.append(f"  and {len(messages) - max_examples} more; `refinedet check` lists them all")
    return lines
