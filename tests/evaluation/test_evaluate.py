import json
import logging
import math
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from environment import ROOT
from support import (
    PHOTO,
    PLUGIN,
    SHAPES,
    format_voc_xml,
    make_scenes,
    read_json,
    write_coco,
    write_file,
    write_voc,
)

from refinedet_gluon import EvaluationResult, InputError, evaluate
from refinedet_gluon.cli.flags import Parser
from refinedet_gluon.cli.parsers import COMMANDS
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.weights.model_file import write_model

LABEL_FILE = "coco/annotations/instances_val2017.json"


def test_voc_map_matches_published_value(refinedet, shared):
    directory = shared / "data/scoring/voc07"
    with tarfile.open(directory / "test_annotations.tar.xz") as archive:
        archive.extractall("voc")
    out = refinedet(
        "eval", "--data", "voc", "--detections", directory / "detections", "--json", "s.json"
    ).assert_success()
    assert "11-point" in out
    assert read_json("s.json")["map"] == pytest.approx(0.7219, abs=1e-4)


def test_coco_metrics_match_published_values(refinedet, shared):
    directory = shared / "data/scoring/coco"
    results = directory / "instances_val2014_fakebbox100_results.json"
    refinedet(
        "eval",
        "--data",
        directory / "instances_val2014_100.json",
        "--detections",
        results,
        "--json",
        "s.json",
    ).assert_success()
    published = re.findall(
        r"\] = (\S+)", (directory / "val2014_fake_eval_res.txt").read_text().split("type=bbox")[1]
    )
    assert [f"{value:.3f}" for value in read_json("s.json")["coco"]] == published[:12]


@pytest.fixture
def portraits(tmp_path):
    for name in ("a b", "007"):
        write_file(tmp_path / f"set/{name}.jpg", PHOTO.read_bytes())
        write_file(
            tmp_path / f"set/{name}.xml",
            format_voc_xml([("Person", 20, 20, 500, 600), ("../$x^{", 1, 1, 50, 50)]),
        )
    return tmp_path / "set"


@pytest.mark.parametrize("results", ["results.json", "results"])
def test_saved_detections_reproduce_the_model_ap(refinedet, portraits, tmp_path, results):
    out = refinedet(
        "eval", "--data", portraits, "--save-detections", results, "--json", "a.json", "--plots", "plots"
    ).assert_success()
    assert read_json("a.json")["per_class"] == {"Person": 1.0} and "lacks these 1 classes: ../$x^{" in out
    assert {path.name for path in (tmp_path / "plots").iterdir()} == {
        "confusion.png",
        "precision_recall.png",
        "predictions.jpg",
        "report.html",
    }
    for image in portraits.glob("*.jpg"):
        image.unlink()
    refinedet("eval", "--data", portraits, "--detections", results, "--json", "b.json").assert_success()
    assert read_json("b.json")["per_class"] == {"Person": 1.0, "../$x^{": 0.0}


def test_result_files_use_each_formats_own_coordinates_and_ids(refinedet, tmp_path):
    scenes = make_scenes(2, seed=0)
    (class_id, x1, y1, x2, y2), name = scenes[1].objects[0], scenes[1].name
    write_voc(tmp_path / "voc", {"test": scenes})
    write_file(f"in/comp4_det_test_{SHAPES[class_id]}.txt", f"{name} 0.5 {x1 + 1} {y1 + 1} {x2} {y2}\n")
    refinedet("eval", "--data", "voc", "--detections", "in", "--save-detections", "out.json").assert_success()
    assert read_json("out.json")[0]["bbox"] == [x1, y1, x2 - x1, y2 - y1]

    write_coco(tmp_path / "coco", {"val": scenes})
    result = {
        "image_id": 7,
        "category_id": 3 * class_id + 2,
        "score": 0.5,
        "bbox": [x1, y1, x2 - x1, y2 - y1],
    }
    write_file("in.json", json.dumps([result]))
    refinedet(
        "eval", "--data", "coco", "--detections", "in.json", "--save-detections", "out.json"
    ).assert_success()
    assert read_json("out.json") == [result]
    write_file("in.json", json.dumps([{**result, "image_id": 8}]))
    refinedet("eval", "--data", "coco", "--detections", "in.json").assert_error("in.json", "image 8")


def test_unlabelled_split_writes_result_files(refinedet, portraits, tmp_path):
    write_file(portraits / "test.txt", "unlabelled\n")
    shutil.copy(PHOTO, portraits / "unlabelled.jpg")
    refinedet("eval", "--data", portraits).assert_error("no boxes")
    refinedet("eval", "--data", portraits, "--save-detections", "out").assert_success()
    assert (tmp_path / "out/comp4_det_test_person.txt").read_text().startswith("unlabelled 0.9")
    result = evaluate(portraits, data_shape=64, save_detections="out.json", json="scores.json")
    assert math.isnan(result.map) and result.per_class == {} and not Path("scores.json").exists()


def test_model_without_any_data_class_is_rejected(refinedet, shapes):
    refinedet("eval", "--data", shapes).assert_error("has none", "'box'")


@pytest.fixture
def coco_results(tmp_path):
    """A COCO data set in "coco", and exact detections of its first image: one box and one of two discs."""
    scenes = make_scenes(2, seed=0)
    write_coco(tmp_path / "coco", {"val": scenes})
    results = [
        {"image_id": 0, "category_id": 3 * k + 2, "score": 0.5, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for k, x1, y1, x2, y2 in scenes[0].objects
    ]
    return write_file(tmp_path / "results.json", json.dumps(results))


def test_function_matches_command_and_prints_nothing(refinedet, portraits, capsys, caplog):
    options = ("--data-shape", 256, "--nms", 0.3, "--save-detections", "expected.json")
    out = refinedet("eval", "--data", portraits, *options, "--json", "command.json").assert_success()
    caplog.clear()
    mx.npx.set_np()
    try:
        with caplog.at_level(logging.INFO, "refinedet_gluon"):
            result = evaluate(
                portraits, data_shape=256, nms=0.3, save_detections="actual.json", json=Path("api.json")
            )
    finally:
        mx.npx.reset_np()
    assert capsys.readouterr() == ("", "")
    assert caplog.messages == ["2 images in the all split", "wrote actual.json"]
    assert isinstance(result, EvaluationResult) and result.format_table() in out
    assert (result.map, result.per_class, result.not_scored) == (1, {"Person": 1}, ["../$x^{"])
    assert (result.split, result.images, result.boxes) == ("all", 2, {"Person": 2})
    assert result.to_json() == read_json("api.json") == read_json("command.json")
    assert read_json("actual.json") == read_json("expected.json")
    evaluate(portraits, data_shape=256, nms=0.3, keep=1, save_detections="actual.json")
    assert len(read_json("expected.json")) > len(read_json("actual.json")) == 2


def test_function_accepts_every_flag_as_keyword(coco_results):
    parser = Parser(prog=None, description="")
    COMMANDS["eval"].add_flags(parser)
    keywords = {action.dest: None for action in parser._actions if action.dest != "help"}
    assert {"nms", "plugin", "tile"} < keywords.keys()
    result = evaluate(**keywords | {"data": "coco", "detections": coco_results, "metric": "voc12"})
    assert result.per_class == {"box": 1, "disc": 0.5, "wedge": 0} and result.map == 0.5


def test_coco_metrics_match_command(refinedet, coco_results):
    refinedet("eval", "--data", "coco", "--detections", coco_results, "--json", "s.json").assert_success()
    result = evaluate("coco", detections=coco_results)
    assert result.to_json() == read_json("s.json")
    assert result.metric == "coco" and result.coco[0] == pytest.approx(result.map) == pytest.approx(
        0.5, abs=0.01
    )


def test_plugin_is_run_before_the_model_is_loaded(shapes, small_model):
    write_model("small.params", small_model)
    write_file("plugin.py", f"{PLUGIN[1].read_text()}\nopen('plugin_ran', 'w').close()")
    assert evaluate(shapes, "small.params", plugin="plugin.py").per_class.keys() == set(SHAPES)
    assert Path("plugin_ran").exists()


def test_result_files_and_data_check_do_not_import_mxnet(coco_results):
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from refinedet_gluon import check_data, evaluate; "
        "evaluate('coco', detections='results.json', flip=True); check_data('coco', sheet='sheet.jpg'); "
        "print('mxnet' in sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("False\n", "")


@pytest.mark.parametrize(
    ("keywords", "keyword_text", "flag_text"),
    [
        ({"metric": "voc7"}, "metric='voc7': did you mean voc07?", "--metric"),
        ({"data_format": "cooc"}, "data_format='cooc': did you mean coco?", "--data-format"),
        ({"batch_size": 0}, "batch_size=0: expected an integer", "--batch-size"),
        ({"nms": 2}, "nms=2: expected a number", "--nms"),
        ({"tile": 3}, "tile=3", "--tile"),
        ({"plot": "x"}, "unknown option plot; did you mean plots?", "did you mean --plots?"),
        ({"soft_nm": "x"}, "did you mean soft_nms?", "did you mean --soft-nms?"),
        ({"model": "m"}, "model and detections exclude", "--model and --detections exclude"),
        ({"class_names": "a,a"}, "class_names: the class 'a'", "--class-names: the class 'a'"),
        ({"json": "results.json"}, "json='results.json': this would replace", "--json results.json"),
        ({"plots": "results.json"}, "plots='results.json': this is a file", "--plots results.json"),
        ({"save_detections": LABEL_FILE}, f"save_detections='{LABEL_FILE}'", "--save-detections"),
    ],
)
def test_errors_name_the_keyword_or_the_flag(refinedet, coco_results, keywords, keyword_text, flag_text):
    with pytest.raises(InputError, match=re.escape(keyword_text)) as error:
        evaluate("coco", detections=coco_results, **keywords)
    assert "--" not in str(error.value)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in keywords.items()]
    refinedet("eval", "--data", "coco", "--detections", coco_results, *flags).assert_error(flag_text)


@pytest.mark.parametrize(
    "name", ["data", "model", "json", "plots", "detections", "save_detections", "plugin"]
)
def test_path_keyword_rejects_other_types(name):
    with pytest.raises(InputError, match=f"{name}=True: expected a path"):
        evaluate(**{"data": "coco", name: True})
