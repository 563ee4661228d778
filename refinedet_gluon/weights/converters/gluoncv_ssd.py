"""GluonCV's `ssd_300_vgg16_atrous` and `ssd_512_vgg16_atrous`, as `save_parameters` writes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.weights.converters.source import SourceModel


def read_gluoncv(state_dict: Mapping[str, np.ndarray]) -> SourceModel:
    arrays = {name: value.ravel() if name.endswith(".scale") else value for name, value in state_dict.items()}
    level_count = 7 if "class_predictors.6.predictor.weight" in arrays else 6
    options: dict[str, Any] = {}
    if "features.init_scale" in arrays:  # it reverses the input's division by `std`
        options["std"] = tuple((ModelSpec.std / arrays["features.init_scale"].ravel()).tolist())
    # A cell's first two anchors are squares: of the level's size, and of the geometric mean with the next.
    grids = [arrays.get(f"anchor_generators.{level}.anchors") for level in range(level_count)]
    squares = [grid.ravel()[[2, 6]].tolist() for grid in grids if grid is not None]
    if len(squares) == level_count:
        size, geometric_mean = squares[-1]
        options["anchor_sizes"] = (*(size for size, _ in squares), geometric_mean**2 / size)
    return SourceModel("GluonCV", "ssd", arrays, _get_gluoncv_name, options, 512 if level_count == 7 else 300)


def _get_gluoncv_name(name: str) -> str:
    part, layer, *level, role = name.split(".")
    if part == "heads":
        return f"{'box' if layer == 'loc' else 'class'}_predictors.{level[0]}.predictor.{role}"
    if role == "scale":
        return "features.norm4.scale"
    # An activation follows each convolution, so those have the even indices.
    if layer.startswith("fc"):
        return f"features.stages.5.{2 * (int(layer[2]) - 6)}.{role}"
    stage, layer_number = map(int, layer.removeprefix("conv").split("_"))
    group = f"stages.{stage - 1}" if stage < 6 else f"extras.{stage - 6}"
    return f"features.{group}.{2 * (layer_number - 1)}.{role}"
