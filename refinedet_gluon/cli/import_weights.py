"""`refinedet import`"""

from argparse import Namespace

from refinedet_gluon.cli.output import print_lines
from refinedet_gluon.config.model_spec import parse_size
from refinedet_gluon.data.formats.class_list import read_class_list
from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.weights.converters.importer import import_model
from refinedet_gluon.weights.model_file import write_model


def run(args: Namespace) -> None:
    if args.out.resolve() == args.weights.resolve():
        raise InputError(f"--out {args.out}: this is the file being imported; choose another path")
    classes = read_class_list(args.class_names) if args.class_names else None
    model, messages = import_model(
        args.weights, classes, parse_size(args.data_shape) if args.data_shape else None
    )
    write_model(args.out, model)
    print_lines(*messages, f"wrote {args.out}: {model.spec.name}")
