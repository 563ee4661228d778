"""Draws the data for docs/workflow.md: a YOLO set with label errors in `shapes`, and new `photos`."""

from pathlib import Path

import cv2
import numpy as np

rng = np.random.default_rng(0)


def draw_image(path: Path) -> list[list[float]]:
    """Returns a YOLO row for each shape."""
    pixels, rows = cv2.resize(rng.integers(20, 110, (6, 8, 3), np.uint8), (256, 192)), []
    for column in range(3):
        class_id, radius, color = (
            int(rng.integers(2)),
            int(rng.integers(16, 36)),
            rng.integers(120, 256, 3).tolist(),
        )
        x, y = 43 + 85 * column, int(rng.integers(40, 152))
        if class_id:
            cv2.circle(pixels, (x, y), radius, color, cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.rectangle(pixels, (x - radius, y - radius), (x + radius, y + radius), color, cv2.FILLED)
        rows.append([class_id, x / 256, y / 192, radius / 128, radius / 96])
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)
    return rows


for split, count in (("train", 40), ("val", 12)):
    for index in range(count):
        rows = draw_image(image_path := Path("shapes", split, f"{index}.jpg"))
        if index == 3:
            rows[0][0] = 1 - rows[0][0]  # a wrong class
        np.savetxt(image_path.with_suffix(".txt"), rows[index == 7 :], "%g")  # and a missing label
Path("shapes/classes.txt").write_text("square\ndisc\n")
for index in range(20):
    draw_image(Path("photos", f"{index}.jpg"))
