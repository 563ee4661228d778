"""The spec of the model that a run's settings describe."""

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.option_parsers import parse_optional_size
from refinedet_gluon.config.train_settings import TrainSettings


def build_spec(settings: TrainSettings, classes: tuple[str, ...]) -> ModelSpec:
    """Requires that the architecture's settings are resolved. Post-processing has its defaults."""
    model = settings.model
    options = {name: getattr(model, name) for name in ("anchor_sizes", "anchor_scale", "two_step", "tcb")}
    name = f"{model.detector}_{model.data_shape}_{model.network}"
    return ModelSpec.from_name(name, classes, tile_hw=parse_optional_size(model.tile), **options)
