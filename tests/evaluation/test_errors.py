"""Rates at a threshold, the kinds of error, likely labelling mistakes, and the report."""

import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from label_files import format_xml, read_files
from support import read_json, write_file

from refinedet_gluon import DetectionMetric, Detections, InputError, evaluate
from refinedet_gluon.evaluation.errors import ERROR_KINDS, ErrorAnalysis
from refinedet_gluon.evaluation.tables import DetectionTable, GroundTruthTable

CLASSES = ("<script>a</script>", "b&円")
IMAGE_NAME = '"><img src=x onerror=alert(1)>'
LABELS = [(0, 0, 0, 20, 20), (0, 30, 0, 50, 20), (1, 60, 0, 80, 20), (1, 0, 40, 20, 60), (1, 30, 40, 50, 60)]
# Correct, a duplicate, the wrong class, badly placed, background, correct, and one below the threshold.
RESULTS = [
    *((0, 0.9, 0, 0, 20, 20), (0, 0.8, 1, 0, 21, 20), (1, 0.95, 30, 0, 50, 20), (1, 0.7, 70, 0, 90, 20)),
    *((0, 0.99, 70, 50, 90, 70), (1, 0.6, 0, 40, 20, 60), (0, 0.1, 70, 25, 90, 45)),
]


@pytest.fixture
def run_evaluation():
    boxes = [(CLASSES[k], *box) for k, *box in LABELS]
    read_files(
        {
            f"{IMAGE_NAME}.jpg": None,
            f"{IMAGE_NAME}.xml": format_xml(*boxes),
            "c.jpg": None,
            "c.xml": format_xml(),
        }
    )
    results = [
        {"image_id": IMAGE_NAME, "category_id": k + 1, "score": score, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for k, score, x1, y1, x2, y2 in RESULTS
    ]
    write_file("results.json", json.dumps(results))
    return lambda **options: evaluate("set", detections="results.json", **options)


def test_rates_are_those_at_the_threshold(run_evaluation):
    result = run_evaluation(json="scores.json")
    assert result.rates[CLASSES[0]] == pytest.approx({"precision": 1 / 3, "recall": 1 / 2, "f1": 2 / 5})
    expected = {
        "used": 0.5,
        "precision": 2 / 6,
        "recall": 2 / 5,
        "f1": 4 / 11,
        "best": result.threshold["best"],
    }
    assert read_json("scores.json")["threshold"] == pytest.approx(expected) and 0.1 < expected["best"] <= 0.6
    assert (
        read_json("scores.json").items() >= {"model": "results.json", "data": "set", "split": "all"}.items()
    )
    assert run_evaluation(thresh=0.9).threshold["precision"] == pytest.approx(1 / 3)


def test_label_errors_are_the_confident_contradictions(run_evaluation):
    errors = run_evaluation().label_errors
    assert [error[1:] for error in errors] == [
        ((70, 50, 90, 70), CLASSES[0], 0.99, None),
        ((30, 0, 50, 20), CLASSES[1], 0.95, CLASSES[0]),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_correcting_any_kind_never_lowers_ap_and_all_kinds_give_one(seed):
    rng = np.random.default_rng(seed)
    boxes = np.tile(rng.uniform(0, 200, (40, 2)), 2) + np.array([0, 0, 30, 30])
    truth = GroundTruthTable(
        rng.integers(4, size=40), rng.integers(3, size=40), rng.random(40) < 0.1, boxes, np.ones(40)
    )
    rows = rng.integers(35, size=90)
    class_ids = np.where(rng.random(90) < 0.7, truth.class_ids[rows], rng.integers(3, size=90))
    table = DetectionTable(
        truth.images[rows], class_ids, rng.random(90), boxes[rows] + np.tile(rng.normal(0, 7, (90, 2)), 2)
    )
    analysis = ErrorAnalysis.from_tables(table, truth)
    baseline = analysis.compute_corrected_ap(np.zeros(90, bool), np.zeros(40, bool), 3)
    for kind in ERROR_KINDS:
        assert (
            analysis.compute_corrected_ap(analysis.outcomes == kind, np.full(40, kind.title == "missed"), 3)
            >= baseline
        )
    assert (
        baseline < analysis.compute_corrected_ap(np.ones(90, bool), np.ones(40, bool), 3) == pytest.approx(1)
    )


class ElementCollector(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_report_is_self_contained_and_keeps_names_as_text(run_evaluation):
    for _ in range(2):  # it replaces its own earlier report
        run_evaluation(plots="plots")
    page = ElementCollector(Path("plots/report.html").read_text())
    tags = [tag for tag, _ in page.elements]
    assert (tags.count("script"), tags.count("img"), tags.count("figure"), tags.count("image")) == (
        1,
        2,
        1,
        1,
    )
    links = [
        attributes[key] for _, attributes in page.elements for key in ("src", "href") if key in attributes
    ]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert CLASSES[0] in page.texts and any(IMAGE_NAME in text for text in page.texts)
    assert "1 missed, 1 wrong class, 1 badly placed, 1 duplicate, 1 background" in page.texts
    write_file("plots/report.html", "<html>mine</html>")
    with pytest.raises(InputError, match="would replace"):
        run_evaluation(plots="plots")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs a browser")
def test_report_filters_work_in_a_browser(run_evaluation):
    run_evaluation(plots="plots")
    script = """<script>document.title = [["1", "4"], ["0", "4"], ["", "7"]].map((values) => {
        filters.forEach((filter, index) => { filter.value = values[index]; filter.dispatchEvent(new Event("change")); });
        return document.querySelector("output").value; })</script>"""
    path = write_file("page.html", Path("plots/report.html").read_text() + script).resolve()
    flags = [
        "--headless",
        "--no-sandbox",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--user-data-dir=profile",
        "--dump-dom",
    ]
    page = subprocess.run(
        ["chromium", *flags, path.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert re.search("<title>(.*?)</title>", page)[1] == "1 images,0 images,1 images"


@pytest.mark.parametrize("name", ["voc07", "coco"])
def test_metric_for_own_loops_equals_evaluate(run_evaluation, name):
    metric, labels = DetectionMetric(CLASSES, name), np.array([*LABELS, (-1, 0, 0, 0, 0)])
    metric.update(Detections.from_rows(RESULTS, CLASSES), labels[:, 1:], labels[:, 0])
    metric.update(Detections.from_rows([], CLASSES), [], [])
    assert metric.compute().per_class == pytest.approx(run_evaluation(metric=name).per_class)
