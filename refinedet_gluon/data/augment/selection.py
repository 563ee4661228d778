"""Which augmentation a run's settings select."""

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.train_settings import AugmentationSettings
from refinedet_gluon.data.augment.transform import Augmentation
from refinedet_gluon.data.augment.windows import WindowAugmentation
from refinedet_gluon.data.reduced_images import ReducedImageCache

type AnyAugmentation = Augmentation | WindowAugmentation


def create_augmentation(settings: AugmentationSettings, spec: ModelSpec) -> AnyAugmentation:
    if (window_hw := settings.window_hw) is None:
        return Augmentation(
            spec.size_hw, spec.mean, settings.max_expand, settings.min_crop, settings.color, settings.flip
        )
    decode = ReducedImageCache(spec)
    return WindowAugmentation(window_hw, spec, settings.scale_jitter, settings.color, settings.flip, decode)
