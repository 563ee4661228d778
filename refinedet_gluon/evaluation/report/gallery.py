"""The report's worst images, each with its labels and detections."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest

import cv2
import numpy as np

from refinedet_gluon.data.images import resample_image
from refinedet_gluon.data.sample import Sample
from refinedet_gluon.evaluation.errors import ErrorAnalysis, Outcome
from refinedet_gluon.evaluation.report.markup import Markup, format_data_url, render_element
from refinedet_gluon.runtime.errors import InputError

LABEL_ERROR = len(Outcome)  # as a kind in the page's filter
_MAX_IMAGES, _MAX_BYTES = 150, 6_500_000
_THUMBNAIL_SIDE = 512


class Gallery:
    def __init__(
        self, analysis: ErrorAnalysis, suspects: np.ndarray, samples: Sequence[Sample], classes: Sequence[str]
    ) -> None:
        """`suspects` are the indices of the detections that suggest a label error."""
        self._analysis, self._samples, self._classes = analysis, samples, classes
        detections, ground_truth = analysis.detections, analysis.ground_truth
        self._is_suspect = np.isin(np.arange(len(detections.scores)), suspects)
        is_error, missed = analysis.outcomes >= Outcome.MISSED, analysis.is_missed
        # (E, 3): each error's image, class and kind.
        self._errors = np.concatenate(
            [
                np.column_stack(np.broadcast_arrays(table.images[mask], table.class_ids[mask], kinds))
                for table, mask, kinds in (
                    (detections, is_error, analysis.outcomes[is_error]),
                    (ground_truth, missed, int(Outcome.MISSED)),
                    (detections, self._is_suspect, LABEL_ERROR),
                )
            ]
        )

    def render_figures(self) -> dict[int, Markup]:
        """Returns figures by image index, with the most errors first."""
        figures, byte_count = {}, 0
        for index in islice(self._select_images(), _MAX_IMAGES):
            figure = self._render_figure(index)
            if (byte_count := byte_count + len(figure)) > _MAX_BYTES:
                break
            figures[index] = figure
        return {
            index: figures[index]
            for index in _rank_images(self._errors[self._errors[:, 2] != LABEL_ERROR])
            if index in figures
        }

    def _select_images(self) -> Iterator[int]:
        """Alternates between the worst images overall and of each kind and class, for the filters."""
        errors, suspect_images = self._errors, self._analysis.detections.images[self._is_suspect].tolist()
        rankings = [
            _rank_images(errors[errors[:, column] == value])
            for column in (2, 1)
            for value in np.unique(errors[:, column])
        ]
        filtered = (index for row in zip_longest(*rankings) for index in row if index is not None)
        rows = zip_longest(_rank_images(errors), suspect_images, filtered)
        return iter(
            dict.fromkeys(
                index for index in chain.from_iterable(islice(rows, 50 * _MAX_IMAGES)) if index is not None
            )
        )

    def _render_figure(self, index: int) -> Markup:
        sample, errors = self._samples[index], self._errors[self._errors[:, 0] == index]
        shapes, background = list(self._render_boxes(index)), list[Markup]()
        height, width = (
            sample.size_hw if all(sample.size_hw) else np.append(sample.boxes[:, :1:-1], [[1, 1]], 0).max(0)
        )
        with suppress(InputError):  # results can be evaluated without the images
            pixels = sample.image.decode()
            height, width = pixels.shape[:2]
            background = [render_element("image", href=_encode_thumbnail(pixels), width=width, height=height)]
        kinds, counts = np.unique(errors[errors[:, 2] != LABEL_ERROR, 2], return_counts=True)
        summary = ", ".join(
            f"{count} {Outcome(kind).title}" for kind, count in zip(kinds, counts, strict=True)
        )
        return render_element(
            "figure",
            render_element(
                "svg", *background, *shapes, viewBox=f"0 0 {width} {height}", font_size=f"{width / 44:.1f}"
            ),
            render_element("figcaption", render_element("b", sample.image), summary),
            id=f"image-{index}",
            data_errors=" ".join(f"{class_id}:{kind}" for _, class_id, kind in np.unique(errors, axis=0)),
        )

    def _render_boxes(self, index: int) -> Iterator[Markup]:
        analysis = self._analysis
        ground_truth, detections = analysis.ground_truth, analysis.detections
        for row in np.flatnonzero(ground_truth.images == index):
            class_id, is_missed = ground_truth.class_ids[row], analysis.is_missed[row]
            text = f"{self._classes[class_id]} ({'missed' if is_missed else 'label'})"
            yield _render_box(
                ground_truth.boxes[row], text, "label", class_id, [Outcome.MISSED] * int(is_missed)
            )
        for row in np.flatnonzero(detections.images == index):
            class_id, outcome = detections.class_ids[row], Outcome(analysis.outcomes[row])
            kinds = [outcome] * (outcome >= Outcome.MISSED) + [LABEL_ERROR] * int(self._is_suspect[row])
            remark = outcome.title
            if outcome == Outcome.WRONG_CLASS:
                remark = f"labelled {self._classes[ground_truth.class_ids[analysis.targets[row]]]}"
            text = f"{self._classes[class_id]} {detections.scores[row]:.2f} ({remark})"
            yield _render_box(detections.boxes[row], text, "detection", class_id, kinds)


def _render_box(box: np.ndarray, text: str, role: str, class_id: int, kinds: Sequence[int]) -> Markup:
    x1, y1, x2, y2 = box.tolist()
    corner = {"x": round(x1, 1), "y": round(y1, 1)}
    children = [
        render_element("title", text),
        render_element("rect", **corner, width=round(x2 - x1, 1), height=round(y2 - y1, 1)),
    ]
    if not kinds:
        return render_element("g", *children, class_=role)
    caption = render_element("text", text, **corner, dy="1em")
    errors = " ".join(f"{class_id}:{int(kind)}" for kind in kinds)
    return render_element("g", *children, caption, class_=f"{role} error", data_errors=errors)


def _rank_images(errors: np.ndarray) -> list[int]:
    indices, counts = np.unique(errors[:, 0], return_counts=True)
    return indices[np.argsort(-counts, kind="stable")].tolist()


def _encode_thumbnail(pixels: np.ndarray) -> str:
    scale = min(_THUMBNAIL_SIDE / max(pixels.shape[:2]), 1)
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    thumbnail = cv2.cvtColor(resample_image(pixels, (height, width)), cv2.COLOR_RGB2BGR)
    return format_data_url(
        cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes(), "image/jpeg"
    )
