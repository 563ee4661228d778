"""One image's detections as labels, in the formats that labelling tools import."""

from collections.abc import Sequence
from typing import Any

from lxml import etree
from lxml.builder import E

from refinedet_gluon.boxes.detections import Detections


def format_yolo_labels(detections: Detections, size_wh: tuple[int, int], classes: Sequence[str]) -> str:
    width, height = size_wh
    return "".join(
        f"{classes.index(name)} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
        f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
        for (x1, y1, x2, y2), _, _, name in detections
    )


def format_voc_labels(detections: Detections, size_wh: tuple[int, int], file_name: str) -> str:
    def make_children(**values: object) -> list[Any]:
        return [E(tag, str(round(x, 2) if isinstance(x, float) else x)) for tag, x in values.items()]

    root = E.annotation(
        *make_children(filename=file_name if file_name.isprintable() else ""),
        E.size(*make_children(width=size_wh[0], height=size_wh[1], depth=3)),
        *(
            E.object(
                *make_children(name=name, pose="Unspecified", truncated=0, difficult=0),
                E.bndbox(*make_children(xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)),
            )
            for (x1, y1, x2, y2), _, _, name in detections
        ),
    )
    return etree.tostring(root, encoding="unicode", pretty_print=True)


def add_coco_labels(
    document: dict[str, list], detections: Detections, size_wh: tuple[int, int], file_name: str, image_id: int
) -> None:
    """`document` must have its categories."""
    category_ids = {category["name"]: category["id"] for category in document["categories"]}
    document["images"].append(
        {"id": image_id, "file_name": file_name, "width": size_wh[0], "height": size_wh[1]}
    )
    for (x1, y1, x2, y2), _, _, name in detections:
        bbox = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
        document["annotations"].append(
            {
                **{
                    "id": len(document["annotations"]) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[name],
                },
                **{"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0, "segmentation": []},
            }
        )
