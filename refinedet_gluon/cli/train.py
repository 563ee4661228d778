"""`refinedet train`"""

import os
from argparse import Namespace

from refinedet_gluon.cli.error_reporting import exit_immediately
from refinedet_gluon.training.train import train


def run(args: Namespace) -> None:
    try:
        train(**vars(args))
    except BaseException as error:
        if {"DMLC_ROLE", "WORLD_SIZE"} & os.environ.keys():
            exit_immediately(error)
        raise
