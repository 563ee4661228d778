"""`refinedet check`"""

from argparse import Namespace

from refinedet_gluon.cli.output import print_lines
from refinedet_gluon.data.problems import summarize_warnings
from refinedet_gluon.evaluation.data_report import DataReport, check_data
from refinedet_gluon.runtime.errors import escape_text, format_option


def run(args: Namespace) -> None:
    report = check_data(**vars(args))
    print_lines(f"{' and '.join(args.data)}: {report.format} labels")
    _print_counts(report)
    print_lines(*summarize_warnings(report.problems, None) or ["no problems"])
    anchors = report.anchors
    tiles = f" for each tile of {anchors.tile} pixels" if anchors.tile else ""
    print_lines(f"at size {anchors.data_shape}{tiles}, the anchors cover {anchors.coverage:.1%} of the boxes")
    for option, value, coverage in anchors.suggestions:
        print_lines(f"  with {format_option(option, value)}: {coverage:.1%}")
    print_lines(f"augmented samples: {args.sheet}")


def _print_counts(report: DataReport) -> None:
    columns = {**report.splits, "total": report} if len(report.splits) > 1 else report.splits
    rows: list[list] = [
        ["", *columns],
        *(
            [key.replace("_", " "), *(getattr(counts, key) for counts in columns.values())]
            for key in ("images", "background_images", "boxes")
        ),
        *(
            [f"  {escape_text(name)}", *(counts.classes[name] for counts in columns.values())]
            for name in report.classes
        ),
    ]
    width = max(len(row[0]) for row in rows)
    for label, *cells in rows:
        print_lines(label.ljust(width) + "".join(f"{cell:>10}" for cell in cells))
