import ast
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import oracles
import pytest
from import_graph import MODULE_PATHS, find_imported_names, find_transitive_imports
from support import (
    PHOTO,
    ROOT,
    SERVING_PYTHONS,
    assert_same_detections,
    build_noise_detector,
    format_voc_xml,
    read_json,
    write_file,
)

from refinedet_gluon import Detector, InputError, RunError, export, get_model, save_model
from refinedet_gluon.backends.mxnet.runner import GraphRunner
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.deploy import exporter
from refinedet_gluon.deploy.archive import write_archive
from refinedet_gluon.deploy.onnx_file import write_onnx
from refinedet_gluon.deploy.verification import compare_arrays
from refinedet_gluon.models.postprocess import DETECTION_NAMES
from refinedet_gluon.runtime.framework import mx
from refinedet_gluon.weights.initialization import initialize_model
from refinedet_gluon.weights.model_file import read_spec, write_model

needs_onnxruntime = pytest.mark.skipif(not find_spec("onnxruntime"), reason="ONNX Runtime is not installed")

PLAIN_MXNET_SCRIPT = """
import json, sys
sys.modules.update(refinedet_gluon=None, gluoncv=None)
sys.path.insert(0, sys.argv[1])
from symbol_client import mx, numpy
net = mx.gluon.SymbolBlock.imports("out/m-symbol.json", ["data"], "out/m-0000.params")
images = mx.nd.array(numpy.load("images.npy"))
print(json.dumps([mx.nd.concat(*net(batch), dim=2).asnumpy().tolist() for batch in (images[:1], images)]))
"""


@pytest.fixture
def batch():
    """Writes three images at the model's size, and returns them as a batch (3, 3, 320, 320)."""
    photo = cv2.imread(str(PHOTO))
    images = [cv2.resize(image, (320, 320)) for image in (photo, photo[:400], np.hstack([photo, photo]))]
    for index, image in enumerate(images):
        write_file(f"in/{index}.png", cv2.imencode(".png", image)[1].tobytes())
        write_file(f"in/{index}.xml", format_voc_xml([("person", 10, 10, 310, 320)]))
    return np.stack(images)[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)


def convert_rows_to_json(rows):
    classes = read_spec().classes
    return [
        {"class": classes[int(k)], "score": score, "box": box} for k, score, *box in rows if score >= 0.05
    ]


def run_demo(refinedet, *flags):
    refinedet(
        "demo", "in", "--thresh", 0.05, "--json", "detections.json", "--no-pictures", *flags
    ).assert_success()
    return [item["detections"] for item in read_json("detections.json")]


@pytest.fixture
def onnxruntime():
    return pytest.importorskip("onnxruntime")


def test_the_symbol_runs_with_only_mxnet(refinedet, batch):
    assert "100% of" in refinedet("export", "--format", "symbol", "--out", "out/m").assert_success()
    assert sorted(path.name for path in Path("out").iterdir()) == ["m-0000.params", "m-symbol.json"]
    np.save("images.npy", batch)
    expected = run_demo(refinedet, "--precision", "fp32")
    for python in SERVING_PYTHONS:
        single_rows, batch_rows = json.loads(
            subprocess.check_output([python, "-c", PLAIN_MXNET_SCRIPT, ROOT / "docs/clients"])
        )
        assert np.shape(batch_rows) == (3, 200, 6) and batch_rows[0][-1] == [-1] * 6
        for rows, expected_items in zip(single_rows + batch_rows, expected[:1] + expected, strict=True):
            assert_same_detections(convert_rows_to_json(rows), expected_items)
    assert run_demo(refinedet, "--model", "out/m") == expected
    refinedet("demo", "--model", "out/m-symbol.json", "--nms", 0.3).assert_error("fixed")
    refinedet("train", "--finetune", "out/m-0000.params", "--dry-run").assert_error("an export cannot")


@pytest.mark.parametrize("export_format", ["symbol", "onnx"])
def test_documented_client_gives_the_boxes_of_the_demo(refinedet, export_format):
    if export_format == "onnx":
        pytest.importorskip("onnxruntime")
    path = export(format=export_format, out="m", data_shape="256x192")[0]
    write_file("in/a.jpg", cv2.imencode(".jpg", cv2.resize(cv2.imread(str(PHOTO)), (1400, 900)))[1].tobytes())
    [expected] = run_demo(refinedet, "--precision", "fp32", "--data-shape", "256x192", "--thresh", 0.5)
    command = [
        ROOT / f"docs/clients/{export_format}_client.py",
        str(path).removesuffix("-symbol.json"),
        "in/a.jpg",
    ]
    assert_same_detections(json.loads(subprocess.check_output([SERVING_PYTHONS[0], *command])), expected)
    if export_format == "symbol":
        symbol = mx.sym.load(str(path))
        assert symbol.list_outputs() == [f"{name}_output" for name in DETECTION_NAMES]
        shapes = {name[4:]: array.shape for name, array in mx.nd.load("m-0000.params").items()}
        assert symbol.infer_shape(data=(2, 3, 192, 256), **shapes)[1][2] == (2, 200, 4)
        for size_hw in ((256, 192), (192, 255)):
            with pytest.raises(mx.MXNetError):
                symbol.infer_shape(data=(1, 3, *size_hw), **shapes)


def test_onnx_takes_any_batch_size(refinedet, batch, onnxruntime):
    refinedet("export", "--format", "onnx", "--out", "m").assert_success()
    session = onnxruntime.InferenceSession("m.onnx")
    assert [(item.name, item.shape) for item in session.get_inputs()] == [("data", ["batch", 3, 320, 320])]
    expected = run_demo(refinedet, "--precision", "fp32")
    for size in (1, 3):
        for rows, expected_items in zip(
            np.concatenate(session.run(None, {"data": batch[:size]}), axis=2), expected[:size], strict=True
        ):
            assert_same_detections(convert_rows_to_json(rows.tolist()), expected_items)

    refinedet("export", "--format", "onnx", "--raw-outputs", "--out", "raw.onnx").assert_success()
    boxes, scores = onnxruntime.InferenceSession("raw.onnx").run(None, {"data": batch})
    assert (boxes.shape, scores.shape) == ((3, 6375, 4), (3, 6375, 20))
    anchor, class_id = np.unravel_index(scores[0].argmax(), scores[0].shape)
    best = [class_id, scores[0].max(), *boxes[0, anchor].clip(0, 320)]
    assert_same_detections(convert_rows_to_json([best]), expected[0][:1])


@pytest.mark.parametrize(
    "postprocess",
    [PostprocessConfig(), PostprocessConfig(per_class=True, candidates=20), PostprocessConfig(score_floor=1)],
)
def test_onnx_suppresses_within_each_class_only(tmp_path, postprocess, onnxruntime):
    graph, spec = build_noise_detector(postprocess)
    write_onnx(tmp_path / "m.onnx", graph, spec, DETECTION_NAMES)
    data = np.random.default_rng(0).normal(0, 1, (4, 3, 64, 64)).astype(np.float32)
    actual = np.concatenate(onnxruntime.InferenceSession("m.onnx").run(None, {"data": data}), axis=2)
    np.testing.assert_allclose(
        actual, np.concatenate(GraphRunner(graph, [mx.cpu()])(data), axis=2), atol=1e-3
    )
    if postprocess.score_floor < 1:
        assert any(
            a[0] != b[0] and oracles.compute_iou(a[2:], b[2:]) > 0.9 for a in actual[0] for b in actual[0]
        )


def test_int8_keeps_ids_exact_and_works_as_a_model(refinedet, batch):
    refinedet("export", "--precision", "int8", "--out", "q").assert_error("--data")
    refinedet("export", "--precision", "int8", "--data", "in", "--out", "q").assert_success()
    assert Path("q-symbol.json").read_text().count('"quantized": "true"') > 25
    detector = Detector.load("q-symbol.json")
    assert detector.precision == "int8" and detector("in/2.png").class_names == ["person", "person"]
    assert "person" in refinedet("eval", "--data", "in", "--model", "q-0000.params").assert_success()
    refinedet("export", "--model", "q", "--format", "mar", "--out", "served").assert_success()


@pytest.mark.parametrize("export_format", ["symbol", pytest.param("onnx", marks=needs_onnxruntime), "mar"])
def test_failed_verification_writes_no_files(refinedet, monkeypatch, export_format):
    def build_corrupted_graph(model, *_):
        return model.build_graph().with_weights({f"odm.loc.{level}.bias": np.ones(12) for level in range(4)})

    monkeypatch.setattr(exporter, "build_inference_graph", build_corrupted_graph)
    refinedet("export", "--format", export_format, "--out", "out/m").assert_error("disagrees", status=1)
    assert list(Path("out").iterdir()) == []


@pytest.mark.parametrize("output_index", [0, 1])
def test_nan_in_any_raw_output_fails_verification(output_index):
    outputs = np.ones((2, 3))
    outputs[output_index, 0] = np.nan
    with pytest.raises(RunError, match="raw outputs differ"):
        compare_arrays(np.ones((2, 3)), outputs)


@pytest.mark.parametrize("export_format", ["symbol", pytest.param("onnx", marks=needs_onnxruntime)])
def test_untrained_rectangular_vgg_with_one_class_exports(refinedet, export_format):
    save_model(get_model("refinedet_100x70_vgg16", ["only"], pretrained=None), "m.params")
    assert (
        "100% of"
        in refinedet(
            "export", "--model", "m.params", "--format", export_format, "--out", "m"
        ).assert_success()
    )


@pytest.mark.parametrize(
    ("flags", "file", "tolerance"),
    [
        ((), "m-symbol.json", 0.1),
        pytest.param(("--format", "onnx"), "m.onnx", 0.1, marks=needs_onnxruntime),
        (("--precision", "int8"), "m", 0.5),
    ],
)
def test_exports_keep_their_map(refinedet, shared, reference_models, flags, file, tolerance):
    data = shared / "data/voc07_mini"
    refinedet(
        "export", "--model", reference_models["resnet18"], "--data", data, "--out", "m", *flags
    ).assert_success()
    refinedet("eval", "--model", file, "--data", data, "--json", "s.json").assert_success()
    assert 100 * read_json("s.json")["map"] == pytest.approx(72.46, abs=tolerance)


@needs_onnxruntime
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("refinedet_72_resnet18", ["--per-class", "--candidates", 50]),
        ("refinedet_72_resnet50", ["--raw-outputs"]),
        ("refinedet_72_mobilenetv2", ["--raw-outputs"]),
        ("ssd_300_vgg16", ["--raw-outputs"]),
    ],
)
def test_every_backbone_exports_to_onnx(refinedet, name, flags):
    write_model(
        "m.params", initialize_model(ModelSpec.from_name(name, ("a", "b")), None, small_head_init=False)
    )
    output = refinedet(
        "export", "--model", "m.params", "--format", "onnx", "--out", "m", *flags
    ).assert_success()
    assert ("raw outputs agree" if "--raw-outputs" in flags else "detections match") in output


def test_onnx_export_runs_in_opencv(refinedet, batch):
    refinedet("export", "--format", "onnx", "--out", "m").assert_success()
    net = cv2.dnn.readNetFromONNX("m.onnx")
    net.setInput(np.ascontiguousarray(batch))
    outputs = np.concatenate(net.forward(DETECTION_NAMES), axis=2)
    for rows, expected in zip(outputs.tolist(), run_demo(refinedet, "--precision", "fp32"), strict=True):
        assert_same_detections(convert_rows_to_json(rows), expected)


def test_onnx_export_runs_in_openvino(refinedet, batch, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    openvino = pytest.importorskip("openvino")
    refinedet("export", "--format", "onnx", "--out", "m").assert_success()
    model = openvino.Core().compile_model("m.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    outputs = np.concatenate(model(np.ascontiguousarray(batch)).to_tuple(), axis=2)
    for rows, expected in zip(outputs.tolist(), run_demo(refinedet, "--precision", "fp32"), strict=True):
        assert_same_detections(convert_rows_to_json(rows), expected)


def test_onnx_export_without_onnxruntime_reports_no_comparison(refinedet, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert (
        "could not be compared with its source"
        in refinedet("export", "--format", "onnx", "--out", "m").assert_success()
    )
    refinedet("demo", "--model", "m.onnx").assert_error("onnxruntime is not installed", "Python 3.14")
    monkeypatch.setitem(sys.modules, "onnx", None)
    refinedet("export", "--format", "onnx", "--out", "other").assert_error('pip install ".[onnx]"')


def test_export_function_returns_the_written_paths(capsys):
    paths = export(out=Path("out/m"), data_shape=64, released_limits=True, keep=7)
    assert paths == [Path("out/m-symbol.json"), Path("out/m-0000.params")] and all(map(Path.is_file, paths))
    assert "100% of" in paths.verification and capsys.readouterr().out == ""
    assert '"least_score"' in paths[0].read_text()  # the post-processing's CPU passes were applied
    spec = Detector.load(paths[0]).spec
    assert (spec.size_hw, spec.postprocess.candidates, spec.postprocess.keep) == ((64, 64), 1000, 7)
    assert export(paths[0], format="mar", out="m", thresh=0) == [Path("m.mar"), Path("config.properties")]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"format": "onxx"}, "^format='onxx': did you mean onnx"),
        ({"precision": "fp64"}, "^precision='fp64'"),
        ({"precision": "int8"}, "^precision='int8' .*add data$"),
        ({"raw_outputs": True}, "^raw_outputs=True requires format='onnx'"),
        ({"thresh": 0.3}, "^thresh requires format='mar'"),
        ({"format": "mar", "thresh": 50}, "^thresh=50"),
        ({"format": "mar", "out": "a b"}, "^out='a b'"),
        ({"out": "directory/"}, "^out='directory/'"),
        ({"data_shape": 3}, "^data_shape=3"),
        ({"nms": 2}, "^nms=2"),
        ({"gpus": 0}, "unknown option gpus"),
        ({"model": "missing.params"}, "^missing.params"),
    ],
)
def test_export_function_names_an_invalid_keyword(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        export(**{"out": "out/m", **options})
    assert list(Path().iterdir()) == []


def test_archive_has_exactly_the_handlers_imports_in_python_3_9_syntax(tmp_path):
    write_archive(tmp_path / "m.mar", *build_noise_detector(PostprocessConfig()), "fp32", 0.5)
    with zipfile.ZipFile("m.mar") as archive:
        sources = {name: archive.read(name) for name in archive.namelist() if name.endswith(".py")}
    for name, source in sources.items():
        ast.parse(source, name, feature_version=(3, 9))
        # An installed version of the package must not be able to replace a bundled module.
        assert not any(module.startswith("refinedet_gluon") for module in find_imported_names(source)), name
    modules = find_transitive_imports("deploy.handler")
    assert "inference.drawing" not in modules
    expected = {f"refinedet_served/{module.replace('.', '/')}.py" for module in modules}
    assert {name for name in sources if not name.endswith("__init__.py")} == {"handler.py", *expected}

    # Ruff must not modernize these modules.
    targets = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
    listed_paths = {
        path
        for directory, stems in re.findall(r"([\w/]+)/{?([\w,*]+)}?\.py", " ".join(targets))
        for stem in stems.split(",")
        for path in (ROOT / directory).glob(f"{stem}.py")
        if path.stem != "__init__"
    }
    assert listed_paths == {MODULE_PATHS[module].resolve() for module in ("deploy.handler", *modules)}
    assert set(targets.values()) == {"py39"}


def test_suffix_of_out_selects_the_format(small_model):
    pytest.importorskip("onnx")
    write_model("small.params", small_model)
    assert export("small.params", out="m.onnx") == [Path("m.onnx")]


@pytest.mark.parametrize(
    ("function", "keywords", "words"),
    [
        (export, {"out": "m", "fromat": "onnx"}, "did you mean format"),
        (export, {"out": None}, "out=None"),
        (Detector.load, {"tresh": 0.3}, "did you mean thresh"),
    ],
)
def test_invalid_keyword_is_named(function, keywords, words):
    with pytest.raises(InputError, match=words):
        function(**keywords)
