"""Which of the names in a data set's labels are its classes."""

from collections.abc import Iterator, Sequence

from refinedet_gluon.config.class_names import normalize_class_name
from refinedet_gluon.data.formats.dataset_index import DatasetIndex, ImageRecord
from refinedet_gluon.data.grouping import group_by
from refinedet_gluon.runtime.errors import format_option


def list_classes(index: DatasetIndex, records: Sequence[ImageRecord]) -> tuple[str, ...]:
    """Returns the declared classes in their order, then any others alphabetically or numerically.

    A parent category, or one for the background, is a class only if it has boxes or the user names it.
    """
    used = {annotation.class_name for record in records for annotation in record.annotations}
    declared = dict.fromkeys(index.class_names or ()) | {
        name: None
        for name in index.classes
        if name in used or not (name in index.parent_classes or normalize_class_name(name) == "background")
    }
    return (
        *declared,
        *sorted(used.difference(declared), key=lambda name: (name.isdecimal() and len(name), name)),
    )


def list_class_notes(
    index: DatasetIndex, records: Sequence[ImageRecord], classes: Sequence[str]
) -> Iterator[str]:
    for names in group_by(classes, normalize_class_name).values():
        if len(names) > 1:
            yield f"{index.tree.root}: {' and '.join(map(repr, names))} count as separate classes"
    if index.class_names and (unlisted := set(classes).difference(index.class_names)):
        for record in records:
            for name in sorted(
                unlisted.intersection(annotation.class_name for annotation in record.annotations)
            ):
                yield f"{record.location}: {name!r} is not in {format_option('class_names')}, and is added"
