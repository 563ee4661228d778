"""`refinedet export`"""

from argparse import Namespace

from refinedet_gluon.cli.output import print_lines
from refinedet_gluon.deploy.archive import CONFIG_FILE, format_start_command
from refinedet_gluon.deploy.exporter import export
from refinedet_gluon.inference.onnx_runner import RUNTIME_NOTE


def run(args: Namespace) -> None:
    paths = export(**vars(args))
    print_lines(
        f"checked against the source model: {paths.verification}"
        if paths.verification
        else "the export could not be compared with its source model, because onnxruntime is not installed; "
        f'to compare them, export with ".[onnx]"{RUNTIME_NOTE}'
    )
    print_lines("wrote " + " and ".join(map(str, paths)))
    if paths[0].suffix == ".mar":
        if len(paths) == 1:
            print_lines(f"kept the existing {paths[0].with_name(CONFIG_FILE)}")
        print_lines(
            "start the server with:",
            f"  {format_start_command(paths[0])}",
            "then query it with:",
            f"  curl http://127.0.0.1:8080/predictions/{paths[0].stem} -T photo.jpg",
        )
