"""Einsum, diagonals, solvers, Fourier transforms and complex numbers."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed, loose

raw = tf.raw_ops
SIZES = {"a": (2,), "b": (3,), "c": (4,), "d": (2,), "e": (1,), "*": (2, 1), "+": (3,)}


def einsum(equation: str, *operands: Any) -> Any:
    return raw.Einsum(inputs=operands, equation=equation.replace("*", "...").replace("+", "..."))


def einsums(family: Family) -> None:
    equations = """ab,bc->ac ab,cb->ca abc,cde->abde abcd,aecd->aceb acbe,aecd->abcd a,b->ab a,a-> ab,ab->ab abc,bd->a
        *ab,+bc->*ac a*c,cd->a*d ab->ba aa->a aba->b abc-> ,a->a aab,bc->ac"""
    for number, equation in enumerate(equations.split()):
        shapes = [sum((SIZES[label] for label in labels), ()) for labels in equation.split("->")[0].split(",")]
        family.case(f"einsum_{number}", partial(einsum, equation), *(family.floats(*shape) for shape in shapes))


def band_ops(align: str, known: Any, x: Any, packed: Any, fed: Any = None) -> Any:
    k = known if fed is None else fed
    build = partial(raw.MatrixDiagV3, diagonal=packed, k=k, padding_value=9.0, align=align)
    # TensorFlow's own shape rule fails on a band whose diagonals have a known rank.
    hidden = tf.compat.v1.placeholder_with_default(packed, None)
    return [
        raw.MatrixDiagPartV3(input=x, k=k, padding_value=9.0, align=align),
        raw.MatrixSetDiagV3(input=x, diagonal=hidden, k=k, align=align),
        build(num_rows=3, num_cols=4),
        build(num_rows=-1, num_cols=-1),
    ]


def diagonals(family: Family) -> None:
    x = family.floats(2, 3, 4)
    family.case("band_part", tf.linalg.band_part, loose(x), 1, -1)
    family.case("band_part_bool", lambda x: tf.linalg.band_part(x, 0, 1), x > 0)
    family.case("matrix_diag_v1", lambda x: raw.MatrixDiag(diagonal=x), x[0])
    family.case("matrix_diag_part_v1", lambda x: raw.MatrixDiagPart(input=x), x)
    family.case("matrix_set_diag_v1", lambda x, d: raw.MatrixSetDiag(input=x, diagonal=d), x, x[..., 0])
    bands: dict[str, Any] = {"main": 0, "above": [2], "below": [-1, -1], "wide": [-2, 1], "high": [1, 3]}
    for (name, k), align in product(bands.items(), ["LEFT_RIGHT", "RIGHT_LEFT"]):
        packed = family.floats(*tf.linalg.diag_part(x, k=k).shape)
        given = [fixed(np.int32(k))] if align == "LEFT_RIGHT" else []
        family.case(f"band_{name}_{align}", partial(band_ops, align, k), x, packed, *given)
    family.case("diag", tf.linalg.tensor_diag, x[0, :2])
    family.case("diag_part", tf.linalg.tensor_diag_part, family.floats(2, 3, 2, 3))
    family.case("cross", tf.linalg.cross, x[..., :3], x[..., 1:])


def solvers(family: Family) -> None:
    a, b = family.floats(2, 4, 4, dtype=np.float64), family.floats(2, 4, 2, dtype=np.float64)
    a[0, 0, 0] = 0
    family.case("determinant", lambda a: [tf.linalg.det(a), tf.linalg.slogdet(a)], a)
    family.case("determinant_singular", tf.linalg.det, [[1.0, 2.0], [2.0, 4.0]])
    family.case("inverse_singular", tf.linalg.inv, [[1.0, 2.0], [2.0, 4.0]], error="not invertible", tags=("asserts",))
    family.case("cholesky", tf.linalg.cholesky, a @ a.transpose(0, 2, 1) + np.eye(4))
    for adjoint in [False, True]:
        family.case(f"inverse_{adjoint}", partial(tf.linalg.inv, adjoint=adjoint), loose(a))
        family.case(f"solve_{adjoint}", partial(tf.linalg.solve, adjoint=adjoint), a, b)
        family.case(
            f"triangular_{adjoint}", partial(tf.linalg.triangular_solve, lower=not adjoint, adjoint=adjoint), a[1], b
        )


def on_complex(function: Callable[[Any], Any], real: Any, imaginary: Any) -> Any:
    result = function(tf.complex(real, imaginary))
    return [tf.math.real(result), tf.math.imag(result)] if result.dtype.is_complex else result


def complex_numbers(family: Family) -> None:
    constant = np.complex64([1 + 2j, -1j, 3, 2 - 1j, 0.5j])
    functions: dict[str, Callable[[Any], Any]] = {
        "abs": tf.abs,
        "angle": tf.math.angle,
        "arithmetic": lambda z: tf.exp(-z) * constant + tf.square(tf.math.conj(z)) / constant - (1 + 1j),
        "waves": lambda z: tf.sin(z) + tf.cos(z),
        "cast": lambda z: tf.cast(tf.cast(z, tf.float32), tf.complex128),
        "rfft_shorter": lambda z: tf.signal.rfft(tf.math.real(z), [4]),
        "rfft_longer": lambda z: tf.signal.rfft(tf.math.real(z), [9]),
        "rfft2d": lambda z: tf.signal.rfft2d(tf.math.real(z), [2, 5]),
        "rfft3d": lambda z: tf.signal.rfft3d(tf.math.real(z)),
        "irfft_odd": lambda z: tf.signal.irfft(z, [7]),
        "stft": lambda z: tf.abs(tf.signal.stft(tf.reshape(tf.math.real(z), [-1]), 8, 4)),
    }
    functions |= {name: getattr(tf.signal, name) for name in ["fft", "ifft", "fft2d", "ifft3d", "irfft", "irfft2d"]}
    for name, function in functions.items():
        family.case(name, partial(on_complex, function), family.floats(2, 3, 5), family.floats(2, 3, 5))


def unknown_ranks(family: Family) -> None:
    def product_of_transpose(x: Any, shape: Any, y: Any) -> Any:
        x = tf.reshape(x, shape)
        return tf.matmul(tf.transpose(x, tf.range(tf.rank(x))[::-1]), y, adjoint_b=True)

    family.case("unknown_rank", product_of_transpose, family.floats(24), [4, 3, 1, 2], family.floats(2, 5, 4))


def record(family: Family) -> None:
    for part in (einsums, diagonals, solvers, complex_numbers, unknown_ranks):
        part(family)
