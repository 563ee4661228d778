"""Choosing a backend by the `engine` option."""

from refinedet_gluon.backends.backend import Backend
from refinedet_gluon.backends.mxnet.backend import MxnetBackend
from refinedet_gluon.backends.process_group import ProcessGroup
from refinedet_gluon.config.choices import ENGINES
from refinedet_gluon.config.fields import make_choice_parser, parse_argument
from refinedet_gluon.config.train_settings import HardwareSettings
from refinedet_gluon.runtime.packages import import_extra


def load_backend_class(engine: str) -> type[Backend]:
    if parse_argument("engine", engine, make_choice_parser(ENGINES)) == "mxnet":
        return MxnetBackend
    import_extra("torch", extra="torch")
    from refinedet_gluon.backends.torch.backend import TorchBackend  # PyTorch is optional

    return TorchBackend


def create_backend(settings: HardwareSettings, process_group: ProcessGroup | None = None) -> Backend:
    return load_backend_class(settings.engine)(settings, process_group)
