"""Arithmetic, comparisons, casts and reductions, at their corners."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, loose, unranked

raw = tf.raw_ops
CORNERS = [-np.inf, -2.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 30.0, np.inf, np.nan]
UNARY = [
    "Abs",
    "Neg",
    "Sign",
    "Floor",
    "Ceil",
    "Round",
    "Rint",
    "Reciprocal",
    "Sqrt",
    "Rsqrt",
    "Exp",
    "Expm1",
    "Log",
    "Log1p",
    "Sin",
    "Cos",
    "Tan",
    "Asin",
    "Acos",
    "Atan",
    "Sinh",
    "Cosh",
    "Tanh",
    "Asinh",
    "Acosh",
    "Atanh",
    "Erf",
    "Erfc",
    "Sigmoid",
    "Square",
    "IsNan",
    "IsInf",
    "IsFinite",
]
BINARY = [
    "AddV2",
    "Sub",
    "Mul",
    "FloorDiv",
    "FloorMod",
    "TruncateDiv",
    "TruncateMod",
    "Minimum",
    "Maximum",
    "SquaredDifference",
]
COMPARISONS = ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]


def apply(names: list[str], keys: str, *operands: Any) -> list[Any]:
    return [getattr(raw, name)(**dict(zip(keys.split(), operands, strict=True))) for name in names]


def arithmetic(family: Family) -> None:
    family.case("unary", partial(apply, UNARY, "x"), CORNERS)
    activations = ["Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "LeakyRelu"]
    family.case("activations", partial(apply, activations, "features"), CORNERS[1:-2])
    for dtype in (np.float32, np.float64, np.int32, np.int64):
        left, right = np.array([[-7], [0], [7], [12]], dtype), np.array([-3, 2, 7], dtype)
        family.case(f"binary_{dtype.__name__}", partial(apply, BINARY + COMPARISONS, "x y"), left, right)
    zeros = ["DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"]
    family.case("zeros", partial(apply, zeros, "x y"), [[0.0], [2.0]], [0.0, 3.0, np.inf])
    bits = ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]
    family.case("bits", partial(apply, bits, "x y"), np.array([[-9], [77]], np.int32), np.array([0, 3, 31], np.int32))
    family.case("divide_by_zero", tf.math.floordiv, [1, 2], [1, 0], error="zero", tags=("asserts",))
    family.case("clip", lambda x: raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=1.0), CORNERS[:-1])
    family.case("bias_first", partial(tf.nn.bias_add, data_format="NCHW"), family.floats(2, 3, 4), family.floats(3))
    family.case("select_rows", tf.compat.v1.where, [True, False], family.floats(2, 2), family.floats(2, 2))
    family.case("select_columns", tf.where, [True, False], family.floats(2, 2), family.floats(2, 2))
    rows = [unranked(value) for value in ([True, False], family.floats(2, 2), family.floats(2, 2))]
    family.case("select_unranked", tf.compat.v1.where, *rows, tags=("unranked",))


def casts(family: Family) -> None:
    dtypes = [tf.bool, tf.int8, tf.int32, tf.int64, tf.float16, tf.float64]
    family.case("cast_floats", lambda x: [tf.cast(x, dtype) for dtype in dtypes], [-2.7, -0.2, 0.0, 3.9])
    family.case("cast_wraps", lambda x: [tf.cast(x, dtype) for dtype in dtypes[:3]], [(1 << 40) + 300, -1, 0])
    family.case("bitcast_narrower", partial(tf.bitcast, type=tf.int16), np.array([[0x01020304, -2]], np.int32))
    family.case("bitcast_wider", partial(tf.bitcast, type=tf.int32), np.array([[1, 2, 3, 250]], np.uint8))


def reductions(family: Family) -> None:
    reducers = [tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_min, tf.reduce_max]
    x = family.floats(2, 3, 4)
    for name, axes in {"all": None, "none": [], "last": -1, "outer": [2, 0]}.items():
        for keep in (False, True):
            family.case(f"reduce_{name}_{keep}", lambda x, a=axes, k=keep: [f(x, a, k) for f in reducers], x)
    family.case("reduce_nothing", lambda x: [f(x, 0) for f in reducers[:3]], np.zeros((0, 2), np.float32))
    family.case("reduce_fed_axes", lambda x, axes: [f(x, axes) for f in reducers], x, [0, -1])
    family.case("mean_fed_axes", tf.reduce_mean, family.ints(9, 3, 2, 3) - 4, [0, 2])

    def hidden_rank(x: Any, shape: Any) -> Any:
        x = tf.reshape(x, shape)
        return tf.reduce_sum(x), tf.reduce_max(x, -1), tf.reduce_min(x, 1, True), raw.Softmax(logits=x)

    family.case("reduce_hidden_rank", hidden_rank, x, [4, 2, 3])
    family.case("any_all", lambda x: (tf.reduce_any(x, 1), tf.reduce_all(x, 0)), [[True, False], [True, True]])
    family.case("arg_ties", lambda x: (tf.argmax(x, 1), tf.argmin(x, 0, tf.int32)), [[1.0, 3.0, 3.0], [1.0, 0.0, 3.0]])
    family.case("arg_fed_axis", tf.argmax, x, -2)
    family.case("running", lambda x: (tf.cumsum(x, 1, True), tf.math.cumprod(x, -1, False, True)), x)
    family.case("softmax", lambda x: (tf.nn.softmax(x), tf.nn.log_softmax(x)), [[100.0, 101.0, -50.0]])
    family.case("matmul", partial(tf.matmul, transpose_a=True, transpose_b=True), loose(x[0]), loose(x[1, :, :3]))
    family.case("matmul_broadcast", partial(tf.matmul, adjoint_b=True), x[:, None], family.floats(3, 2, 4))


def record(family: Family) -> None:
    arithmetic(family)
    casts(family)
    reductions(family)
