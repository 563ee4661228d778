"""Applies the plan of `input_plan.py` to the settings that the caller has not given."""

from collections.abc import Collection, Sequence

from refinedet_gluon.config.model_spec import ModelSpec, format_size
from refinedet_gluon.config.settings_access import fill_options
from refinedet_gluon.config.train_settings import TrainSettings
from refinedet_gluon.config.train_spec import build_spec
from refinedet_gluon.data.anchor_fit import compute_anchor_fit
from refinedet_gluon.data.input_plan import plan_input, plan_window
from refinedet_gluon.data.sample import Sample


def plan_input_settings(
    settings: TrainSettings, samples: Sequence[Sample], given_names: Collection[str]
) -> TrainSettings:
    """Sets the input size, tile size, anchor scale and augmentation, except those in `given_names`."""

    def get_spec() -> ModelSpec:
        return build_spec(settings, ("object",))

    uses_windows = settings.augmentation.window != "none" and (
        "window" in given_names or not {"max_expand", "min_crop"} & set(given_names)
    )
    # SSD's anchors depend on its input size, so it keeps the authors' size and trains on whole images.
    if not get_spec().detector_config.has_arm:
        return settings
    if "data_shape" not in given_names:
        size_hw, tile_hw = plan_input(samples, allow_tiles=uses_windows and "tile" not in given_names)
        if settings.model.tile not in (None, "none"):
            size_hw = get_spec().tile_hw or size_hw
        settings = fill_options(
            settings, given_names, data_shape=format_size(size_hw), tile=tile_hw and format_size(tile_hw)
        )
    if not {"anchor_sizes", "anchor_range", "teacher"} & set(given_names):
        suggestions = {
            option: value for option, value, _ in compute_anchor_fit(samples, get_spec()).suggestions
        }
        settings = fill_options(settings, given_names, anchor_scale=suggestions.get("anchor_scale"))
    if not uses_windows:
        return settings
    window_hw, mosaic, scale_jitter = plan_window(samples, get_spec())
    return fill_options(
        settings, given_names, window=format_size(window_hw), mosaic=mosaic, scale_jitter=scale_jitter
    )
