"""`refinedet eval`"""

from argparse import Namespace

from refinedet_gluon.cli.output import print_lines
from refinedet_gluon.evaluation.evaluate import evaluate


def run(args: Namespace) -> None:
    result = evaluate(**vars(args))
    if names := result.not_scored:
        print_lines(f"not scored, as the model lacks these {len(names)} classes: {', '.join(names)}")
    if result.per_class:
        print_lines(*result.format_table().split("\n"))
