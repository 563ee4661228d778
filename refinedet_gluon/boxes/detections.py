"""The detections of one image, as arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

_Self = TypeVar("_Self", bound="Detections")  # Python 3.9 has no `typing.Self`
_MAX_REPR_ROWS = 10


class Detection(NamedTuple):
    """One element of `Detections`, in Python's own types."""

    box: tuple[float, float, float, float]  # x1, y1, x2, y2
    score: float
    class_id: int
    class_name: str


class ClassNames(list[str]):
    """A list whose comparison with a string is elementwise, and returns a boolean mask (N,)."""

    def __eq__(self, other: object) -> Any:
        return np.array(self, object) == other if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return np.array(self, object) != other if isinstance(other, str) else super().__ne__(other)


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Sorted by descending score. The public class, in `inference/detections.py`, adds `draw`."""

    boxes: np.ndarray  # (N, 4) float32 x1, y1, x2, y2 in pixels of the upright original image
    scores: np.ndarray  # (N,) float32
    class_ids: np.ndarray  # (N,) int64 indices into `classes`
    classes: tuple[str, ...]  # all of the model's class names

    @classmethod
    def from_rows(cls: type[_Self], rows: Any, classes: tuple[str, ...]) -> _Self:
        """Builds an instance from unsorted rows (N, 6), with the columns of `to_numpy`."""
        table = np.asarray(rows).reshape(-1, 6)
        table = table[np.argsort(-table[:, 1], kind="stable")].astype(np.float32)
        return cls(table[:, 2:], table[:, 1], table[:, 0].astype(np.int64), classes)

    @property
    def class_names(self) -> ClassNames:
        """The class name of each detection. `class_names == "person"` is a mask."""
        return ClassNames(self.classes[class_id] for class_id in self.class_ids)

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        boxes: Iterator[Any] = map(tuple, self.boxes.tolist())
        return map(Detection, boxes, self.scores.tolist(), self.class_ids.tolist(), self.class_names)

    @overload
    def __getitem__(self, index: int | np.integer) -> Detection: ...
    @overload
    def __getitem__(self: _Self, index: slice | Sequence[int] | np.ndarray) -> _Self: ...
    def __getitem__(self, index: Any) -> Any:
        """An integer returns a `Detection`. A slice, a mask (N,) or a list of indices returns a subset."""
        indices = np.arange(len(self))[index]
        # NumPy accepts a scalar bool, and an empty mask for any length, and would select nothing.
        if indices.ndim > 1 or (np.asarray(index).dtype == bool and len(index) != len(self)):
            raise IndexError(f"expected an integer, a slice, indices or a mask of {len(self)}, not {index!r}")
        rows = indices.reshape(-1)
        subset = replace(
            self, boxes=self.boxes[rows], scores=self.scores[rows], class_ids=self.class_ids[rows]
        )
        return subset if indices.ndim else next(iter(subset))

    def __repr__(self) -> str:
        lines = [
            f"  {name} {score:.2f} [{x1:.1f}, {y1:.1f}, {x2:.1f}, {y2:.1f}]"
            for (x1, y1, x2, y2), score, _, name in self[:_MAX_REPR_ROWS]
        ]
        return "\n".join(
            [f"<Detections: {len(self)}>", *lines, *(["  ..."] if len(self) > len(lines) else [])]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.to_numpy(), dtype)

    def to_numpy(self) -> np.ndarray:
        """Returns a new float32 array (N, 6) whose columns are class id, score, x1, y1, x2 and y2."""
        return np.column_stack([self.class_ids, self.scores, self.boxes]).astype(np.float32)

    def to_json(self) -> list[dict[str, Any]]:
        """Returns the list that the demo writes and the model server responds with."""
        return [
            {"class": name, "score": round(score, 5), "box": [round(value, 2) for value in box]}
            for box, score, _, name in self
        ]
