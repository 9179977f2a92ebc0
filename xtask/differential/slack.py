"""How far a correct engine's answer may lie from TensorFlow's.

An engine may differ in a float's last digits, in subnormals and in the sign of zero. Later steps can magnify that
without bound, as a difference or a threshold does. So the program is run many times with just such noise at each step,
and each element of the answer gets as much slack as it moved.
"""

import re
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from answer import feed_dict, session
from program import Program, Scope, Step
from recorder import Array
from vocabulary import GARBAGE, UNDEFINED, mark

RUNS = 24
# Half the width of the relative noise: a few units in the last place.
NOISE = {tf.float64: 1e-14, tf.float32: 5e-7, tf.float16: 2e-3, tf.bfloat16: 1.6e-2}
LEAST_NORMAL = {tf.float64: 3e-308, tf.float32: 2e-38, tf.float16: 7e-5, tf.bfloat16: 2e-38}
# The ops whose terms an engine may take in any order.
ACCUMULATES = re.compile("MatMul|Conv|Einsum|Sum|Mean|Prod|Cum[sp]|AddN|AvgPool|Norm|L2Loss|LRN|Cell|While|Segment")


def _may_overflow(x: Any) -> Any:
    """Whether a sum of products overflows on the way, and so gives infinity or NaN, depends on its order."""
    return tf.math.is_finite(x) & (abs(x) > float(x.dtype.max) ** 0.5 / 2)


class Noise:
    """Evaluates steps with noise, where `is_on` is fed true."""

    def __init__(self) -> None:
        self.is_on = tf.compat.v1.placeholder(tf.bool, [])

    def evaluate(self, step: Step, scope: Scope) -> list[Any]:
        is_exact = step.precision == "exact"
        # Noise in the operands shows what a sum inside the step loses by cancelling.
        noisy = {name: self._shake(scope[name], is_exact) for name in step.operands()}
        operands = list(noisy.values())

        def constant(*literal: Any) -> Any:
            operands.append(self._shake(tf.constant(*literal), is_exact))
            return operands[-1]

        graph = tf.compat.v1.get_default_graph()
        earlier = len(graph.get_operations())
        results = step.evaluate(noisy | {"c": constant})
        if is_exact:
            return results
        if any(ACCUMULATES.search(op.type) for op in graph.get_operations()[earlier:]):
            for operand in operands:
                if operand.dtype.is_floating:
                    mark(UNDEFINED, partial(_may_overflow, operand))
        floor = NOISE if step.precision == "absolute" else LEAST_NORMAL
        return [self._shake(result, False, floor.get(result.dtype, 0.0)) for result in results]

    def _shake(self, x: Any, is_exact: bool, floor: float = 0.0) -> Any:
        if not x.dtype.is_floating:
            return x

        def draw() -> Any:
            return tf.random.uniform(tf.shape(x), -1, 1, tf.float64)

        wide = tf.cast(x, tf.float64)
        moved = wide if is_exact else wide * (1 + NOISE[x.dtype] * draw())
        moved = tf.where(tf.equal(wide, 0), wide * draw(), moved)
        if floor:
            moved += floor * tf.sign(draw())
        return tf.ensure_shape(tf.where(self.is_on, tf.cast(moved, x.dtype), x), x.shape)


def slack(program: Program) -> list[list[float | None]] | None:
    """For each element of each output on the only feed; None for one that may be anything, or if all may."""
    [feed] = program.feeds
    with tf.Graph().as_default() as graph:
        tf.compat.v1.set_random_seed(1)
        noise = Noise()
        outputs = program.build(*(declared.placeholder() for declared in program.inputs), evaluate=noise.evaluate)
        undefined = [tf.reduce_any(condition()) for condition in graph.get_collection(UNDEFINED)]
        garbage = [tf.reduce_any(condition()) for condition in graph.get_collection(GARBAGE)]
        with session() as running:

            def run(fetches: Any, is_noisy: bool = False) -> Any:
                try:
                    return running.run(fetches, feed_dict(feed) | {noise.is_on.name: is_noisy})
                except (tf.errors.OpError, UnicodeDecodeError):
                    return None

            calm = run(outputs)
            if any(run(condition) for condition in undefined + (garbage if calm is not None else [])):
                return None
            shaken = [run(outputs, True) for _ in range(RUNS)]
    if any(_shapes(other) != _shapes(calm) for other in shaken):
        return None
    return [
        _spread(value, [other[index] for other in shaken], outputs[index]) for index, value in enumerate(calm or [])
    ]


def _shapes(values: list[Array] | None) -> list[tuple[int, ...]] | None:
    return None if values is None else [np.shape(value) for value in values]


def _spread(calm: Array, shaken: list[Array], output: Any) -> list[float | None]:
    dtype = float if output.dtype.is_floating else object
    centre = np.array(calm, dtype).reshape(-1)
    others = np.array(shaken, dtype).reshape(len(shaken), centre.size)
    if not output.dtype.is_floating:
        return [0.0 if is_steady else None for is_steady in (others == centre).all(0)]
    with np.errstate(invalid="ignore", over="ignore"):
        is_same = (others == centre) | (np.isnan(others) & np.isnan(centre))
        moves = 4 * np.where(is_same, 0, abs(others - centre)).max(0)
    return [float(move) if np.isfinite(move) else None for move in moves]
