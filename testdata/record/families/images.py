"""Resizing, cropping, colours and non-maximum suppression."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed, loose

raw = tf.raw_ops


def resized(op: Any, options: dict[str, bool], images: Any, size: Any) -> Any:
    return op(images=images, size=size, **options)


def resizes(family: Family) -> None:
    x = family.floats(1, 5, 4, 2)
    modes = {"legacy": {}, "corners": {"align_corners": True}, "centres": {"half_pixel_centers": True}}
    for method, (mode, options) in product(["NearestNeighbor", "Bilinear", "Bicubic", "Area"], modes.items()):
        if (method, mode) != ("Area", "centres"):
            resize = partial(resized, getattr(raw, f"Resize{method}"), options)
            family.case(f"{method}_{mode}", partial(resize, size=[3, 7]), x)
            family.case(f"{method}_{mode}_open", resize, loose(x), fixed(np.int32([9, 1])))
    family.case("bilinear_bytes", lambda x: tf.image.resize(x, [3, 3]), family.ints(256, 2, 2, 4, 1, dtype=np.uint8))
    boxes = np.float32([[0, 0, 1, 1], [0.8, 0.1, 0.2, 0.7], [-0.3, 0.4, 0.6, 1.4]])
    for method, size in product(["bilinear", "nearest"], [(3, 4), (1, 2)]):
        crop = partial(tf.image.crop_and_resize, crop_size=size, method=method, extrapolation_value=9)
        family.case(f"crop_{method}_{size[0]}", crop, family.floats(2, 4, 5, 2), boxes, np.int32([1, 0, 1]))
    family.case("crop_no_boxes", tf.image.crop_and_resize, x, boxes[:0], np.int32([]), fixed(np.int32([2, 2])))


def colours(family: Family) -> None:
    x = abs(family.floats(2, 2, 3, 3)) / 3
    x[0, 0] = [[0, 0, 0], [0.5, 0.5, 0.5], [0.2, 0.7, 0.7]]
    family.case("rgb_to_hsv", tf.image.rgb_to_hsv, x)
    family.case("hsv_to_rgb", tf.image.hsv_to_rgb, x)
    for name, amount in {"down": -0.3, "up": 0.9}.items():
        family.case(f"hue_{name}", lambda x, delta: raw.AdjustHue(images=x, delta=delta), x, amount)
        family.case(f"saturation_{name}", tf.image.adjust_saturation, x, amount + 1)
    family.case("contrast", tf.image.adjust_contrast, x, 1.7)


def suppression(family: Family) -> None:
    corners = abs(family.floats(2, 12, 3, 2)) / 3
    boxes, scores = np.concatenate([corners, corners + 0.6], -1), np.float32(family.rng.permutation(72) / 72)
    scores = scores.reshape(2, 12, 3)
    one = boxes[0, :, 0], scores[0, :, 0]
    family.case("nms_v1", lambda b, s: raw.NonMaxSuppression(boxes=b, scores=s, max_output_size=9), *one)
    family.case("nms_v3", lambda b, s: tf.image.non_max_suppression(b, s, 4, 0.4, 0.2), *one)
    family.case("nms_none", lambda b, s: tf.image.non_max_suppression(b, s, 4), one[0][:0], one[1][:0])
    limits = {"max_output_size": 10, "iou_threshold": 0.3, "score_threshold": 0.1}
    family.case(
        "nms_v4", lambda b, s: raw.NonMaxSuppressionV4(boxes=b, scores=s, pad_to_max_output_size=True, **limits), *one
    )
    for name, sigma in {"hard": 0.0, "soft": 0.4}.items():
        family.case(
            f"nms_v5_{name}",
            lambda b, s, g: raw.NonMaxSuppressionV5(boxes=b, scores=s, soft_nms_sigma=g, **limits),
            *one,
            sigma,
        )
    for pad, shared in product([False, True], repeat=2):
        sizes = {"max_output_size_per_class": 3, "max_total_size": 11, "score_threshold": 0.3}
        combined = partial(tf.image.combined_non_max_suppression, pad_per_class=pad, clip_boxes=shared, **sizes)
        family.case(f"combined_{pad}_{shared}", combined, boxes[:, :, :1] if shared else boxes, scores)


def record(family: Family) -> None:
    for part in (resizes, colours, suppression):
        part(family)
