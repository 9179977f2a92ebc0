"""Elementwise ops and casts, with the values at which engines tend to differ."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, call, fixed, unranked

FLOATS = [[-np.inf, -20.0, -2.5, -1.0, -0.5, 0.0], [1e-4, 0.5, 1.5, 7.0, np.inf, np.nan]]
OF_FLOATS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv IsFinite IsInf IsNan Log
    Log1p Neg Reciprocal Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh LeakyRelu"""
OF_FLOAT_PAIRS = """Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum
    Mod Mul MulNoNan NotEqual Pow RealDiv SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy"""
OF_INTEGER_PAIRS = """AddV2 BitwiseAnd BitwiseOr BitwiseXor Div FloorDiv FloorMod LeftShift Maximum Mul RightShift
    TruncateDiv TruncateMod"""
OF_EVERY_TYPE = """AddV2 Sub Mul FloorDiv FloorMod TruncateDiv TruncateMod Minimum Maximum SquaredDifference Equal NotEqual
    Less LessEqual Greater GreaterEqual"""


def apply(names: str, *operands: Any) -> list[Any]:
    return [call(name, *operands) for name in names.split()]


def each_op(family: Family) -> None:
    for op in OF_FLOATS.split():
        family.case(op, partial(call, op), FLOATS)
    for op in OF_FLOAT_PAIRS.split():
        family.case(f"{op}_floats", partial(call, op), [[-7.5], [0.0], [2.0]], fixed([-2.0, 0.0, 0.75]))
    for op in OF_INTEGER_PAIRS.split():
        family.case(f"{op}_integers", partial(call, op), [[-7], [0], [2**62 + 1]], fixed([-2, 3, 70]))
    x, mask = family.floats(2, 3) * 4, np.array([[True], [False]])
    for op in ["Relu", "Relu6"]:
        family.case(op, lambda x, op=op: [call(op, x), call(op, tf.cast(x, tf.int32))], x)
    family.case("small_scores", lambda x: tf.math.log(tf.sigmoid(x)), [-30.0, -15.0, -9.0])
    family.case("logic", lambda a, b: [a & b, a | b, ~a], mask, fixed([True, False]))
    family.case("invert", tf.bitwise.invert, np.uint8([0, 5, 255]))
    family.case("integer_power", tf.pow, [3, -2, 7], [39, 5, 0])
    family.case("division_by_zero", tf.math.floordiv, [1], [0], error="zero")
    family.case("select", lambda c, a: [tf.where(c, a, 0.0), tf.compat.v1.where(c[:, 0], a, -a)], mask, x)
    family.case("sums", lambda x: [tf.add_n([x, x, -x]), tf.nn.bias_add(x, [1.0, 2.0, 3.0])], x)
    family.case("clip", lambda x: call("ClipByValue", x, -1.0, 2.0), x)
    family.case("approximately", lambda x: call("ApproximateEqual", x, tf.round(x), tolerance=0.2), x)
    family.case("casts", lambda x: [tf.cast(x, to) for to in (tf.int8, tf.int64, tf.bool, tf.float16)], x)
    family.case("bitcast_integers", lambda x: tf.bitcast(x, tf.uint8), np.int32([-2, 258]))


def types_and_ranks(family: Family) -> None:
    for dtype in (np.float32, np.float64, np.int32, np.int64):
        left, right = np.array([[-7], [0], [7], [12]], dtype), np.array([-3, 2, 7], dtype)
        family.case(f"binary_{dtype.__name__}", partial(apply, OF_EVERY_TYPE), left, right)
    zeros = "DivNoNan MulNoNan Xdivy Xlogy Xlog1py"
    family.case("zeros", partial(apply, zeros), [[0.0], [2.0]], [0.0, 3.0, np.inf])
    bits = "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"
    family.case("bits", partial(apply, bits), np.array([[-9], [77]], np.int32), np.array([0, 3, 31], np.int32))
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


def special(family: Family) -> None:
    arguments = [-7.3, -2.0, -0.5, 0.0, 1e-6, 0.3, 1.0, 1.46, 2.0, 11.9, 12.0, 3e4, 1e30, np.inf, np.nan]
    shares = [-1.5, -1.0, -0.999, -0.2, 0.0, 1e-30, 1e-9, 0.07, 0.5, 0.86, 0.9999, 1.0, 1.5, np.nan]
    for dtype in (np.float32, np.float64):
        for op, values in {"Lgamma": arguments, "Digamma": arguments, "Ndtri": shares, "Erfinv": shares}.items():
            family.case(f"{op}_{dtype.__name__}", partial(call, op), np.array(values, dtype), tolerance=1e-5)
    family.case(
        "PopulationCount", lambda *xs: [call("PopulationCount", x) for x in xs], [-1, 0, 2**40 + 3], np.int8([-2])
    )


def record(family: Family) -> None:
    for part in (each_op, types_and_ranks, casts, special):
        part(family)
