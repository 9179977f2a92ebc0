"""Earlier versions and rare relatives of ops that the other families cover in depth."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed

raw = tf.raw_ops
VECTOR = np.float32([0.5, 1.5])
STATISTICS = {"scale": VECTOR, "offset": -VECTOR, "mean": VECTOR, "variance": VECTOR, "is_training": False}
BAND = {"k": [-1, 0], "padding_value": 9.0}


def pushed(x: Any) -> Any:
    rows = raw.EmptyTensorList(element_shape=[2, 2, 2], max_num_elements=-1, element_dtype=x.dtype)
    for row in (x[0], x[1], -x[0]):
        rows = raw.TensorListPushBack(input_handle=rows, tensor=row)
    rows, last = raw.TensorListPopBack(input_handle=rows, element_shape=-1, element_dtype=x.dtype)
    longer = raw.TensorListResize(input_handle=rows, size=3)
    stacked = raw.TensorListStack(input_handle=longer, element_shape=-1, element_dtype=x.dtype)
    return last, stacked, raw.TensorListConcat(input_handle=rows, element_dtype=x.dtype, element_shape=[2, 2, 2]).tensor


def scattered(x: Any) -> Any:
    where = {"tensor": x, "indices": [2, 0, 1, 3], "element_shape": [2, 2, 2]}
    lists = raw.TensorListScatter(**where), raw.TensorListScatterV2(num_elements=5, **where)
    return [raw.TensorListStack(input_handle=rows, element_shape=-1, element_dtype=x.dtype) for rows in lists]


def spectra(x: Any) -> Any:
    z = tf.complex(x, x[::-1])
    return tf.abs(tf.signal.fft3d(z)), tf.abs(tf.signal.ifft2d(z)), tf.signal.irfft3d(z)


OF_IMAGES: dict[str, Callable[[Any], Any]] = {
    "batch_norms": lambda x: [raw.FusedBatchNorm(x=x, **STATISTICS).y, raw.FusedBatchNormV2(x=x, **STATISTICS).y],
    "batch_to_space": lambda x: raw.BatchToSpace(input=x, crops=[[0, 1], [1, 0]], block_size=2),
    "bias_add": lambda x: raw.BiasAddV1(value=x, bias=VECTOR),
    "bincount": lambda x: raw.Bincount(arr=tf.cast(abs(x), tf.int32), size=2, weights=x),
    "checked": lambda x: [raw.CheckNumerics(tensor=x, message=""), raw.CheckNumericsV2(tensor=x, message="")],
    "copies": lambda x: [
        raw.DeepCopy(x=x),
        raw.Snapshot(input=x),
        raw.GuaranteeConst(input=x),
        raw.PreventGradient(input=x),
    ],
    "diagonals": lambda x: [
        raw.MatrixDiagPartV2(input=x, **BAND),
        raw.MatrixDiagV2(diagonal=x, num_rows=-1, num_cols=-1, **BAND),
    ],
    "set_diagonal": lambda x: raw.MatrixSetDiagV2(input=x, diagonal=-x[..., 0], k=0),
    "fills": lambda x: [raw.OnesLike(x=x), raw.Empty(shape=tf.shape(x), dtype=x.dtype, init=True)],
    "in_top_k": lambda x: raw.InTopK(predictions=x[:, 0, 0], targets=[0, 1, 1, 0], k=1),
    "non_aliasing": lambda x: raw.ScatterNdNonAliasingAdd(input=x, indices=[[3], [3]], updates=x[:2]),
    "pushed": pushed,
    "quantised": lambda x: raw.QuantizeAndDequantizeV2(input=x, input_min=0.0, input_max=0.0),
    "random": lambda x: [tf.floor(raw.RandomUniform(shape=tf.shape(x), dtype=x.dtype)), tf.random.normal([3]) < 99],
    "scattered": scattered,
    "spectra": spectra,
    "stitch": lambda x: raw.ParallelDynamicStitch(indices=[[1, 2], [3, 0]], data=[x[:2], x[2:]]),
    "suppression": lambda x: raw.NonMaxSuppressionV2(
        boxes=tf.reshape(x, [8, 4]), scores=tf.range(8.0), max_output_size=6, iou_threshold=0.1
    ),
    "transpose": lambda x: raw.ConjugateTranspose(x=x, perm=[1, 0, 3, 2]),
    "truth": lambda x: [raw.ToBool(input=x), raw.ToBool(input=x[:0]), raw.ToBool(input=x[0, 0, 0, 0] * 0)],
    "device": lambda x: x[raw.DeviceIndex(device_names=["GPU", "CPU"])],
    "unravel": lambda x: [
        tf.unravel_index(at, [2, 3, 4]) for at in (tf.size(x) - 9, tf.argsort(tf.reshape(x, [-1])[:24]))
    ],
    "unique": lambda x: raw.UniqueV2(x=tf.round(abs(x[:, 0, 0, 0])), axis=[0]),
}


def record(family: Family) -> None:
    for name, function in OF_IMAGES.items():
        family.case(name, function, fixed(family.floats(4, 2, 2, 2)))
