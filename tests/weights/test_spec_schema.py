"""The keys of a model's header, which format version 1 fixes."""

import json
from dataclasses import fields, replace

import pytest

from refinedet_gluon import InputError
from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.postprocess import PostprocessConfig
from refinedet_gluon.config.spec_schema import decode_spec, encode_spec

STORED_SPEC = {
    "network": "vgg16",
    "size_hw": [96, 128],
    "classes": ["a", "b"],
    "detector": "refinedet",
    "anchor_sizes": [10, 20, 30, 40],
    "anchor_scale": 0.5,
    "mean": [1, 2, 3],
    "std": [4, 5, 6],
    "two_step": False,
    "tcb": True,
    "fc6_dilation": 6,
    "decoding": {
        "objectness_floor": 0.1,
        "score_floor": 0.2,
        "candidates": 7,
        "per_class": True,
        "nms": 0.3,
        "keep": 8,
    },
}
SPEC = ModelSpec(
    *("vgg16", (96, 128), ("a", "b")),
    anchor_sizes=(10, 20, 30, 40),
    anchor_scale=0.5,
    mean=(1, 2, 3),
    std=(4, 5, 6),
    two_step=False,
    fc6_dilation=6,
    postprocess=PostprocessConfig(
        objectness_floor=0.1, score_floor=0.2, candidates=7, per_class=True, nms=0.3, keep=8
    ),
)


def test_first_releases_keys_give_a_model_without_tiles_or_voting():
    spec = decode_spec("m.params", {"spec": STORED_SPEC})
    assert spec == SPEC and not spec.antialias
    assert (spec.tile_hw, spec.score_threshold, spec.postprocess.vote) == (None, 0.5, 0)


def test_stored_keys_are_the_first_releases_and_the_optional_ones():
    spec = replace(
        SPEC.apply_overrides(vote=0.7),
        tile_hw=(300, 400),
        antialias=True,
        max_distortion=3.5,
        score_threshold=0.25,
    )
    stored = STORED_SPEC | {
        "tile_hw": [300, 400],
        "antialias": True,
        "max_distortion": 3.5,
        "score_threshold": 0.25,
    }
    stored["decoding"] = stored["decoding"] | {"vote": 0.7}
    assert json.loads(json.dumps(encode_spec(spec))) == stored
    assert decode_spec("m.params", {"spec": stored}) == spec


def test_every_field_has_a_stored_key():
    stored = encode_spec(SPEC)
    assert len(stored) == len(fields(ModelSpec))
    assert len(stored["decoding"]) == len(fields(PostprocessConfig))


@pytest.mark.parametrize(
    ("overrides", "message"), [({"new_key": 1}, "upgrade"), ({"detector": "yolo"}, "yolo")]
)
def test_invalid_header_raises_an_error_naming_the_file(overrides, message):
    with pytest.raises(InputError, match=rf"m\.params: .*{message}"):
        decode_spec("m.params", {"spec": STORED_SPEC | overrides})
