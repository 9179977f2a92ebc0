"""The programs that are a little smaller than a given one, which has one feed. The boldest come first."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import tensorflow as tf

from answer import answer
from program import Input, Program
from recorder import Array, decode, encode


def smaller(program: Program) -> list[Program]:
    return [*_fewer_outputs(program), *_fewer_steps(program), *_smaller_sizes(program), *_plainer_values(program)]


def _pruned(program: Program) -> Program:
    """Without the steps and inputs that no output needs."""
    needed = set(program.outputs)
    for step in reversed(program.steps):
        if needed.intersection(step.names):
            needed.update(step.operands())
    return Program(
        [declared for declared in program.inputs if declared.name in needed],
        [step for step in program.steps if needed.intersection(step.names)],
        program.outputs,
        [[value for value in feed if value["name"] in needed] for feed in program.feeds],
    )


def _fewer_outputs(program: Program) -> Iterator[Program]:
    for step in program.steps:
        for name in step.names:
            candidate = _pruned(replace(program, outputs=[name]))
            if len(program.outputs) > 1 or len(candidate.steps) < len(program.steps):
                yield candidate


def _fewer_steps(program: Program) -> Iterator[Program]:
    """A step's results become inputs, which are fed what TensorFlow computed for them."""
    for step in reversed(program.steps[:-1]):
        with tf.Graph().as_default():
            head = replace(program, outputs=step.names)
            results = head.build(*(declared.placeholder() for declared in program.inputs))
        values = answer(_pruned(head))["answers"][0].get("values")
        if values is None or any(result.shape.rank is None for result in results):
            continue
        named = list(zip(step.names, results, values, strict=True))
        inputs = program.inputs + [Input(name, result.dtype.name, result.shape.as_list()) for name, result, _ in named]
        feed = program.feeds[0] + [value | {"name": name} for name, _, value in named]
        yield _pruned(Program(inputs, [other for other in program.steps if other != step], program.outputs, [feed]))


def _with_values(program: Program, values: list[Array]) -> Program:
    pairs = zip(program.inputs, values, strict=True)
    return replace(program, feeds=[[encode(one.name, tf.as_dtype(one.dtype), value) for one, value in pairs]])


def _smaller_sizes(program: Program) -> Iterator[Program]:
    """All open axes of one size lose the same half."""
    values = [decode(value) for value in program.feeds[0]]
    pairs = list(zip(program.inputs, values, strict=True))
    sizes = {
        size for one, value in pairs for size, stated in zip(value.shape, one.shape, strict=True) if stated is None
    }

    def cut(declared: Input, value: Array, size: int, kept: slice) -> Array:
        axes = zip(value.shape, declared.shape, strict=True)
        window = tuple(kept if stated is None and own == size else slice(None) for own, stated in axes)
        return np.asarray(value[window], value.dtype)

    for size in sorted(sizes - {0, 1}, reverse=True):
        for kept in (slice(size // 2), slice(size // 2, None)):
            yield _with_values(program, [cut(declared, value, size, kept) for declared, value in pairs])


def _plainer_values(program: Program) -> Iterator[Program]:
    """One input becomes all ones, or the letter a."""
    values = [decode(value) for value in program.feeds[0]]
    for index, value in enumerate(values):
        plain = np.full_like(value, b"a" if value.dtype == object else 1)
        if not np.array_equal(plain, value):
            yield _with_values(program, [*values[:index], plain, *values[index + 1 :]])
