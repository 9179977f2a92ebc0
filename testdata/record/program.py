"""A small TensorFlow graph and its feeds, as data. `cargo xtask differential` makes programs, and shrinks them.

Each step is a Python expression over the inputs, the results of earlier steps, and the names in `vocabulary`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import tensorflow as tf

import vocabulary

# Whether two correct engines give the same bits, differ relative to each result, or differ relative to 1.
Precision = Literal["exact", "relative", "absolute"]
Scope = dict[str, Any]
# The values of a program's inputs, in order, as `recorder.encode` gives them.
Feed = list[dict[str, Any]]
# What TensorFlow raises for a step that its operands do not suit.
UNBUILDABLE = (ValueError, TypeError, IndexError, OverflowError, tf.errors.OpError)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: list[int | None]

    def placeholder(self) -> Any:
        return tf.compat.v1.placeholder(self.dtype, self.shape, self.name)


@dataclass(frozen=True)
class Step:
    """`names` take the tensors that `code` gives, with ragged and sparse ones as their parts."""

    names: list[str]
    code: str
    precision: Precision

    def operands(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"(?<![\w.\\])[xv]\d+\b", self.code)))

    def evaluate(self, scope: Scope) -> list[Any]:
        result = eval(self.code, vocabulary.NAMES | scope)
        return [tf.convert_to_tensor(part) for part in tf.nest.flatten(result, expand_composites=True)]


@dataclass(frozen=True)
class Program:
    inputs: list[Input]
    steps: list[Step]
    outputs: list[str]
    feeds: list[Feed]

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Program":
        inputs = [Input(**one) for one in data["inputs"]]
        steps = [Step(**one) for one in data["steps"]]
        return Program(inputs, steps, data["outputs"], data["feeds"])

    def build(self, *inputs: Any, evaluate: Callable[[Step, Scope], list[Any]] = Step.evaluate) -> list[Any]:
        """Adds the steps to the default graph, and gives the outputs."""
        scope = {declared.name: tensor for declared, tensor in zip(self.inputs, inputs, strict=True)}
        for step in self.steps:
            scope.update(zip(step.names, evaluate(step, scope), strict=True))
        return [scope[name] for name in self.outputs]
