"""Reference implementations of the operators, as loops that share no code with the package."""

import math

import numpy as np


def compute_iou(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height)


def encode_box(box, anchor):
    width, height = anchor[2] - anchor[0], anchor[3] - anchor[1]
    return [
        (box[0] + box[2] - anchor[0] - anchor[2]) / 2 / width / 0.1,
        (box[1] + box[3] - anchor[1] - anchor[3]) / 2 / height / 0.1,
        math.log((box[2] - box[0]) / width) / 0.2,
        math.log((box[3] - box[1]) / height) / 0.2,
    ]


def decode_box(offset, anchor):
    width, height = anchor[2] - anchor[0], anchor[3] - anchor[1]
    x = (anchor[0] + anchor[2]) / 2 + offset[0] * 0.1 * width
    y = (anchor[1] + anchor[3]) / 2 + offset[1] * 0.1 * height
    width *= math.exp(min(max(offset[2] * 0.2, -10), 10))
    height *= math.exp(min(max(offset[3] * 0.2, -10), 10))
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def compute_softmax(logits):
    exponentials = np.exp(np.asarray(logits, float) - np.max(logits, axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def match_anchors(anchors, boxes):
    """Returns each anchor's box index, or -1."""
    anchors, boxes = np.asarray(anchors).tolist(), np.asarray(boxes).tolist()
    overlaps = [[compute_iou(box, anchor) for box in boxes] for anchor in anchors]
    matches, matched_boxes = [-1] * len(anchors), set()
    pairs = [(-value, a, b) for a, row in enumerate(overlaps) for b, value in enumerate(row) if value > 1e-6]
    for _, a, b in sorted(pairs):
        if matches[a] < 0 and b not in matched_boxes:
            matches[a] = b
            matched_boxes.add(b)
    for a, row in enumerate(overlaps):
        if matches[a] < 0 and row and max(row) >= 0.5:
            matches[a] = row.index(max(row))
    return matches


def mine_negatives(losses, candidates, num_negatives):
    return sorted((a for a in range(len(losses)) if candidates[a]), key=lambda a: -losses[a])[:num_negatives]


def assign_targets(anchors, logits, boxes, labels, keep_mask, background_negatives=0):
    """Returns one image's class and box targets. `boxes` and `labels` have no padding."""
    matches = match_anchors(anchors, boxes)
    classes, offsets = np.full(len(anchors), -1), np.zeros((len(anchors), 4))
    for a, b in enumerate(matches):
        if b >= 0:
            classes[a], offsets[a] = labels[b] + 1, encode_box(boxes[b], anchors[a])
    candidates = [b < 0 and is_kept for b, is_kept in zip(matches, keep_mask, strict=True)]
    classes[
        mine_negatives(
            -compute_softmax(logits)[:, 0], candidates, 3 * (classes > 0).sum() or background_negatives
        )
    ] = 0
    return classes, offsets


def apply_nms(rows, threshold):
    """Per-class NMS on rows of (class, score, x1, y1, x2, y2)."""
    kept = []
    for row in sorted(rows, key=lambda row: -row[1]):
        if all(other[0] != row[0] or compute_iou(other[2:], row[2:]) <= threshold for other in kept):
            kept.append(row)
    return kept


def compute_average_precision(detections, ground_truths, eleven_point):
    """For one class. Detections are (image, score, box) and ground truths (image, difficult, box)."""
    matched_indices, true_positives = set(), []
    for image, _, box in sorted(detections, key=lambda item: -item[1]):
        overlaps = [
            (compute_iou(box, ground_truth[2]), -n)
            for n, ground_truth in enumerate(ground_truths)
            if ground_truth[0] == image
        ]
        overlap, index = max(overlaps, default=(0, 0))
        if overlap <= 0.5:
            true_positives.append(0)
        elif not ground_truths[-index][1]:
            true_positives.append(int(index not in matched_indices))
            matched_indices.add(index)
    total = sum(not ground_truth[1] for ground_truth in ground_truths)
    points = [
        (sum(true_positives[: n + 1]), sum(true_positives[: n + 1]) / (n + 1))
        for n in range(len(true_positives))
    ]
    recall_counts = [step * total / 10 for step in range(11)] if eleven_point else range(1, total + 1)
    return np.mean(
        [
            max(
                (precision for true_positive_count, precision in points if true_positive_count >= min_count),
                default=0,
            )
            for min_count in recall_counts
        ]
    )


def compute_giou(a, b):
    overlap = compute_iou(a, b)
    union = ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])) / (1 + overlap)
    enclosure = (max(a[2], b[2]) - min(a[0], b[0])) * (max(a[3], b[3]) - min(a[1], b[1]))
    return overlap - (enclosure - union) / enclosure


def assign_aligned(anchors, predicted_boxes, probabilities, boxes, labels):
    """Returns one image's positives, as {anchor index: (quality, box index)}. `boxes` and `labels` have no padding."""
    selections = {}
    for box_index, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        centre, half_size = (box[:2] + box[2:]) / 2, np.maximum(box[2:] - box[:2], 16) / 2
        candidates = []
        for index, anchor in enumerate(anchors):
            overlap = compute_iou(box, predicted_boxes[index])
            if overlap > 0 and all(abs((anchor[:2] + anchor[2:]) / 2 - centre) < half_size):
                candidates.append((probabilities[index][label + 1] ** 0.5 * overlap**6, overlap, index))
        for alignment, overlap, index in sorted(candidates, reverse=True)[:10]:
            selections.setdefault(index, []).append((overlap, alignment, box_index))
    assigned = {index: max(selection) for index, selection in selections.items()}
    positives = {}
    for index, (_, alignment, box_index) in assigned.items():
        best_overlap, best_alignment, _ = np.max([row for row in assigned.values() if row[2] == box_index], 0)
        positives[index] = (alignment / best_alignment * best_overlap, box_index)
    return positives


def vote_box(row, candidates, min_iou, min_score):
    """Rows are class id, score and box."""
    voters = [
        other
        for other in candidates
        if other[0] == row[0] and other[1] > min_score and compute_iou(row[2:], other[2:]) > min_iou
    ]
    return sum(v[1] * v[2:] for v in voters) / sum(v[1] for v in voters) if voters else row[2:]
