"""Elementwise ops, reductions and products, with the values at which engines tend to differ."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed, loose

FLOATS = [[-np.inf, -20.0, -2.5, -1.0, -0.5, 0.0], [1e-4, 0.5, 1.5, 7.0, np.inf, np.nan]]
OF_FLOATS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv IsFinite IsInf IsNan Log
    Log1p Neg Reciprocal Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh LeakyRelu"""
OF_FLOAT_PAIRS = """Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum
    Mod Mul MulNoNan NotEqual Pow RealDiv SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy"""
OF_INTEGER_PAIRS = """AddV2 BitwiseAnd BitwiseOr BitwiseXor Div FloorDiv FloorMod LeftShift Maximum Mul RightShift
    TruncateDiv TruncateMod"""


def call(op: str, *operands: Any, **attributes: Any) -> Any:
    """A raw op, whatever its operands are called."""
    function = getattr(tf.raw_ops, op)
    return function(**dict(zip(inspect.signature(function).parameters, operands, strict=False)), **attributes)


def elementwise(family: Family) -> None:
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


def reductions(family: Family) -> None:
    x = family.floats(2, 3, 4)
    for op in ["Sum", "Mean", "Prod", "Min", "Max", "EuclideanNorm"]:
        family.case(op, lambda x, op=op: [call(op, x, [1]), call(op, x, [-1, 1], keep_dims=True)], x)
    for op in ["Sum", "Mean", "Prod", "Min", "Max"]:
        family.case(f"{op}_of_nothing", lambda x, op=op: call(op, x, 1), loose(family.floats(2, 0)))
        family.case(f"{op}_of_nan", lambda x, op=op: call(op, x, 1), [[1.0, np.nan, 2.0]])
        family.case(f"{op}_wide_fed_axis", partial(call, op), [[2**60 + 1, 3], [-5, 2]], np.int32(1))
    family.case("booleans", lambda x: [tf.reduce_all(x, 1), tf.reduce_any(x, 2)], x > -0.5)
    family.case("positions", lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)], np.round(x))
    family.case("running", lambda x: [tf.cumsum(x, 1, reverse=True), tf.math.cumprod(x, -1, exclusive=True)], x)
    family.case("softmax", lambda x: [tf.nn.softmax(x), tf.nn.log_softmax(x)], x)
    family.case("l2_loss", tf.nn.l2_loss, x)
    weights = family.floats(5, 4)
    family.case("matmul", lambda x: tf.matmul(x, weights, transpose_b=True), x[0])
    for op in ["BatchMatMul", "BatchMatMulV2"]:
        family.case(op, lambda x, op=op: call(op, x, x, adj_x=True), x)
    family.case("BatchMatMulV3", lambda x: call("BatchMatMulV3", x, x, adj_y=True, Tout=tf.int32), np.int8(x * 40))


def record(family: Family) -> None:
    elementwise(family)
    reductions(family)
