"""The settings of a training run, in groups. Each field is a flag, a keyword and a YAML key."""

from dataclasses import dataclass

from refinedet_gluon.config.choices import DATA_FORMATS, ENGINES, LOSSES, METRICS, NETWORKS
from refinedet_gluon.config.detectors import DETECTORS
from refinedet_gluon.config.fields import (
    define_option,
    list_options,
    make_choice_parser,
    make_float_parser,
    make_int_parser,
    make_list_parser,
    parse_bool,
)
from refinedet_gluon.config.model_spec import normalize_size
from refinedet_gluon.config.option_parsers import (
    parse_optional_size,
    parse_path_text,
    parse_pattern,
    parse_pretrained,
    parse_scale_range,
    parse_size_or_none,
)
from refinedet_gluon.config.postprocess import DEFAULT_OBJECTNESS_THRESHOLD, PostprocessConfig

RECIPE_NAMES = ("finetune", "coco", "voc", "voc-fast")


@dataclass(frozen=True)
class DatasetSettings:
    """Which labels are read."""

    data: str | tuple[str, ...] | None = define_option(
        None, parse_path_text, "the data set's directory or label file; repeat it to combine several"
    )
    data_format: str | None = define_option(
        None, make_choice_parser(DATA_FORMATS), "which labels to read, if there are several formats"
    )
    class_names: str | None = define_option(
        None, str, "a file of names, or a list such as cat,dog, for numbered classes"
    )
    train_split: str | None = define_option(None, str, "the split to train on")
    val_split: str | None = define_option(None, str, "the split to validate on")
    val_data: str | None = define_option(None, parse_path_text, "a separate data set to validate on")


@dataclass(frozen=True)
class ModelSettings:
    """The architecture and its initial weights."""

    detector: str | None = define_option(None, make_choice_parser(list(DETECTORS)), " or ".join(DETECTORS))
    network: str | None = define_option(None, str, f"the backbone: {', '.join(NETWORKS)} or your own")
    data_shape: str | None = define_option(
        None, normalize_size, "the input size, such as 512 or 640x384 (default: from the data)"
    )
    tile: str | None = define_option(
        None,
        parse_size_or_none,
        "the model detects in tiles of this many image pixels (default: from the data)",
    )
    anchor_sizes: tuple[float, ...] = define_option(
        (), make_list_parser(make_float_parser(1)), "in pixels (default: the released ones)"
    )
    anchor_range: tuple[float, ...] = define_option(
        (), parse_scale_range, "S_MIN,S_MAX: sizes from the SSD paper's formula"
    )
    anchor_scale: float | None = define_option(
        None, make_float_parser(0.05, 8), "multiplies every anchor's size (default: from the data)"
    )
    two_step: bool | None = define_option(
        None, parse_bool, "ablation: regress from the ARM's refined anchors (default: true)"
    )
    tcb: bool | None = define_option(None, parse_bool, "ablation: feed the ODM through TCBs (default: true)")
    finetune: str | None = define_option(
        None, parse_path_text, "a model to start from (default: the shipped one, if it fits)"
    )
    pretrained: str | None = define_option(
        None, parse_pretrained, "backbone weights: imagenet, a Hugging Face name, a file, or none"
    )


@dataclass(frozen=True)
class ScheduleSettings:
    """The run's length and learning rate."""

    epochs: int | None = define_option(None, make_int_parser(1), "the run's length (default: from the data)")
    iterations: int | None = define_option(None, make_int_parser(1), "the run's length in updates")
    minutes: float | None = define_option(
        None, make_float_parser(0.01), "the run's length as a time, which includes validation"
    )
    batch_size: int = define_option(
        8, make_int_parser(1, 4096), "images per update, over all devices (default: 4 or 8, from the data)"
    )
    lr: float | None = define_option(
        None, make_float_parser(0), "the peak learning rate (default: 1.4e-3, or 4e-4 for vgg16)"
    )
    warmup: int = define_option(
        50, make_int_parser(0), "learning rate warm-up iterations; at most a fifth of the run"
    )
    lr_drops: tuple[float, ...] = define_option(
        (),
        make_list_parser(make_float_parser(0, 1)),
        "fractions of the run after which the learning rate drops (default: cosine decay)",
    )
    lr_steps: tuple[float, ...] = define_option(
        (), make_list_parser(make_float_parser(0)), "as --lr-drops, but in epochs"
    )
    lr_factor: float = define_option(
        0.1, make_float_parser(0, 1), "multiplies the learning rate at each drop"
    )


@dataclass(frozen=True)
class ValidationSettings:
    """When the run validates, and which model it keeps as the best."""

    val_every: int = define_option(
        1,
        make_int_parser(1),
        "epochs between validations (default: from the data, or 1 if the length is set)",
    )
    metric: str | None = define_option(
        None, make_choice_parser(list(METRICS)), f"selects the best model: {', '.join(METRICS)}"
    )
    best_tolerance: float = define_option(
        0.0,
        make_float_parser(0, 1),
        "the best model is the latest within this of the highest score (default: from the data)",
    )
    early_stopping: int = define_option(
        0,
        make_int_parser(0),
        "end the run after this many validations without improvement; 0 for never "
        "(default: 10, or 0 if the length is set)",
    )


@dataclass(frozen=True)
class UpdateSettings:
    """How gradients change the weights."""

    optimizer: str = define_option("adamw", make_choice_parser(("adamw", "sgd")), "adamw or sgd")
    accumulate: int = define_option(
        1, make_int_parser(1), "accumulate gradients over this many micro-batches, to save memory"
    )
    backbone_lr_factor: float = define_option(
        0.2, make_float_parser(0), "multiplies the learning rate of a pretrained backbone"
    )
    classifier_lr_factor: float = define_option(
        1.0, make_float_parser(0), "multiplies the learning rate of the last classifier"
    )
    momentum: float = define_option(
        0.9, make_float_parser(0, 0.9999), "SGD's momentum, or AdamW's first beta"
    )
    beta2: float = define_option(0.999, make_float_parser(0, 0.99999), "AdamW's second beta")
    wd: float = define_option(0.05, make_float_parser(0), "weight decay")
    clip_norm: float = define_option(20.0, make_float_parser(0), "the maximum gradient norm; 0 for no limit")
    average: int = define_option(
        2000, make_int_parser(0), "the maximum window of the weights' EMA, in iterations; 0 for none"
    )
    freeze: str | None = define_option(
        None,
        parse_pattern,
        "do not train weights whose name starts with this pattern, or none (default: by the backbone)",
    )
    freeze_batch_norm: bool = define_option(
        False, parse_bool, "use batch norm's stored statistics in training"
    )


@dataclass(frozen=True)
class ObjectiveSettings:
    """The loss and its target assignment."""

    loss: str = define_option(
        "multibox",
        make_choice_parser(LOSSES),
        "multibox, the paper's; or aligned: task-aligned matching and GIoU",
    )
    box_weight: float = define_option(3.0, make_float_parser(0), "multiplies the box terms of --loss aligned")
    class_weight: float = define_option(
        1.0, make_float_parser(0), "multiplies the loss among the object classes, of --loss aligned"
    )
    teacher: str | None = define_option(
        None, parse_path_text, "a model of the same classes to distil; needs --loss aligned"
    )
    negative_filter: bool = define_option(
        True, parse_bool, "ablation: let the ARM filter out easy background"
    )
    objectness_floor: float = define_option(
        DEFAULT_OBJECTNESS_THRESHOLD, make_float_parser(0, 1), "the ODM mines no negative below this"
    )
    background_negatives: int = define_option(
        16, make_int_parser(0), "negatives mined in an image with no objects"
    )


@dataclass(frozen=True)
class AugmentationSettings:
    """Data augmentation."""

    window: str | None = define_option(
        None,
        parse_size_or_none,
        "train on windows of this many input pixels, or none for SSD's crops (default: from the data)",
    )
    scale_jitter: float = define_option(
        0.15, make_float_parser(0, 1), "windows: vary the scale by up to exp(X) (default: from the data)"
    )
    max_expand: float = define_option(
        1.5, make_float_parser(1, 16), "SSD's crops: zoom out by at most this factor"
    )
    min_crop: float = define_option(
        0.5, make_float_parser(0.05, 1), "SSD's crops: the smallest, as a fraction of each side"
    )
    color: float = define_option(1.0, make_float_parser(0, 1), "the strength of colour distortion")
    mixup: float = define_option(
        0.0, make_float_parser(0, 1), "the fraction of examples blended with another, until the last tenth"
    )
    mosaic: float = define_option(
        0.0,
        make_float_parser(0, 1),
        "the fraction of examples tiled from four images, until the last tenth (default: from the data)",
    )
    flip: bool = define_option(True, parse_bool, "flip half of the images horizontally")

    @property
    def window_hw(self) -> tuple[int, int] | None:
        return parse_optional_size(self.window)


@dataclass(frozen=True)
class PostprocessSettings:
    """The post-processing that the trained model records."""

    candidates: int | None = define_option(
        None,
        make_int_parser(1, 10_000),
        "detections per image before NMS (default: 400, more for crowded data)",
    )
    keep: int | None = define_option(
        None,
        make_int_parser(1, 10_000),
        "detections per image after NMS (default: 200, more for crowded data)",
    )
    score_floor: float = define_option(
        PostprocessConfig.score_floor, make_float_parser(0, 1), "the model's score threshold"
    )
    nms: float = define_option(PostprocessConfig.nms, make_float_parser(0.01, 1), "the model's NMS threshold")
    vote: float = define_option(
        PostprocessConfig.vote, make_float_parser(0, 0.99), "the model's box voting IoU; 0 for no voting"
    )


@dataclass(frozen=True)
class HardwareSettings:
    """Where the run executes."""

    gpus: str = define_option(
        "", str, "GPUs such as 0,1,2,3, or CPU contexts such as cpu0,cpu1 (default: the CPU)"
    )
    engine: str = define_option(
        "mxnet",
        make_choice_parser(ENGINES),
        "what runs the graph: mxnet, or torch for GPUs that MXNet does not support",
    )
    kv_store: str | None = define_option(
        None,
        make_choice_parser(("local", "device", "dist_sync", "dist_device_sync")),
        "dist_sync or dist_device_sync for several machines",
    )
    precision: str = define_option(
        "auto", make_choice_parser(("auto", "fp32", "bf16", "fp16")), "auto, fp32, bf16 or fp16"
    )
    workers: int | None = define_option(
        None, make_int_parser(0, 256), "loader processes; 0 loads in the training process"
    )


@dataclass(frozen=True)
class TrainSettings:
    """None means that the value is derived from the others, or from the data.

    A resumed run takes these defaults for the options that its settings file lacks, so they must not change.
    """

    recipe: str = define_option(
        "finetune",
        make_choice_parser(RECIPE_NAMES),
        "the defaults: finetune, the paper's coco or voc, or voc-fast",
    )
    out: str | None = define_option(
        None, parse_path_text, "the output directory (default: a new one under runs/)"
    )
    seed: int = define_option(
        0, make_int_parser(0, 2**32 - 1), "the random seed of initialisation, data order and augmentation"
    )
    dataset: DatasetSettings = DatasetSettings()
    model: ModelSettings = ModelSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    validation: ValidationSettings = ValidationSettings()
    update: UpdateSettings = UpdateSettings()
    objective: ObjectiveSettings = ObjectiveSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    postprocess: PostprocessSettings = PostprocessSettings()
    hardware: HardwareSettings = HardwareSettings()


TRAIN_OPTIONS = list_options(TrainSettings)  # by the flat names of flags, keywords and YAML keys
