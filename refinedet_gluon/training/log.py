"""The training log. `train.log` gets every line; the caller's logging configuration decides what it shows."""

import logging


class _ForwardingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger(record.name).log(record.levelno, record.getMessage())


logger = logging.Logger("refinedet_gluon.training")  # outside the hierarchy, so that no level applies to it
logger.addHandler(_ForwardingHandler())
