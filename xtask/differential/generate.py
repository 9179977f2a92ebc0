"""Makes a random program from a seed, by filling the holes of a few rules. `rules.py` describes those."""

import re
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import tensorflow as tf

from program import UNBUILDABLE, Feed, Input, Program, Scope, Step
from recorder import encode
from rules import Rule
from values import Sizes, Values, spoil

Shape = list[int | str]
HOLE = re.compile(r"<(?:(\w+)=)?(\w[^<>]*)>")
# The commoner a type is in models, the more often it is listed.
REAL = ["float32"] * 6 + ["float64"]
FLOAT = REAL * 3 + ["float16", "bfloat16"]
INDEX = ["int32", "int64"]
INTEGER = INDEX * 7 + ["int8", "int16", "uint8", "uint16", "uint32", "uint64"]
TYPES = {
    "real": REAL,
    "float": FLOAT,
    "index": INDEX,
    "int": INTEGER,
    "plain": REAL + INDEX * 2,
    "number": FLOAT + INTEGER,
    "any": FLOAT + INTEGER + ["bool", "string"] * 3,
}
SHAPES: list[Shape] = [["b"], ["b"], ["b", 1], ["b", 3], ["b", 3], ["b", "n"], ["b", "n", 2], ["b", 2, 3], ["b", 17]]
SHAPES += [[], ["n"], [2, "b"], ["b", 1, "n", 2]]
MOST_ELEMENTS = 600


@dataclass(frozen=True)
class Operand:
    code: str
    dtype: Any
    # For a computed tensor, the names of its open sizes are a guess. A wrong one makes a feed invalid, which is a test too.
    shape: Shape


@dataclass(frozen=True)
class Source:
    """An input, and the domain of its values."""

    operand: Operand
    domain: str


class Generator:
    """Builds a program in the default graph, which tells the types and shapes of its results."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.fixed = {size: 3 for size, chance in (("b", 0.1), ("n", 0.5)) if random.random() < chance}
        self.sources: list[Source] = []
        self.results: list[Operand] = []
        self.steps: list[Step] = []
        self.scope: Scope = {}
        # What the holes of the current step have named.
        self.named: dict[str, Operand] = {}
        self.letters: dict[str, int] = {}

    def add(self, rule: Rule) -> None:
        """Adds a step, unless TensorFlow will not build it or its results are large."""
        self.named, self.letters = {}, {}
        code = HOLE.sub(self._fill, rule.choose(self.random))
        try:
            tensors = Step([], code, rule.precision).evaluate(self.scope)
        except UNBUILDABLE:
            return
        if any(tensor.shape.rank is not None and _known_count(tensor) > MOST_ELEMENTS for tensor in tensors):
            return
        names = [f"v{len(self.scope) + index}" for index in range(len(tensors))]
        self.steps.append(Step(names, code, rule.precision))
        for name, tensor in zip(names, tensors, strict=True):
            self.scope[name] = tensor
            if tensor.shape.rank is not None:
                self.results.append(Operand(name, tensor.dtype, self._guess_shape(tensor)))

    def finish(self, feeds: int) -> Program:
        used = {name for step in self.steps for name in step.operands()}
        outputs = [name for step in self.steps for name in step.names if name not in used or self._chance(0.1)]
        sources = [source for source in self.sources if source.operand.code in used]
        inputs = [_declare(source.operand) for source in sources]
        return Program(inputs, self.steps, outputs, [self._feed(sources) for _ in range(feeds)])

    def _chance(self, chance: float) -> bool:
        return self.random.random() < chance

    def _fill(self, hole: re.Match[str]) -> str:
        name, text = hole.groups()
        if text in self.named:
            return self.named[text].code
        if text in ("K", "L", "M"):
            return str(self._size(text))
        if text in ("axis", "perm", "dtype"):
            subject = self.named["x"]
            rank = len(subject.shape)
            axis = self.random.choice([rank - 1, *range(-rank, rank)])
            about = {"axis": axis, "perm": self.random.sample(range(rank), rank), "dtype": subject.dtype.name}
            return repr(about[text])
        operand = self._tensor(*text.split())
        self.named.setdefault("x", operand)
        if name:
            self.named[name] = operand
        return operand.code

    def _size(self, size: str) -> int | str:
        if size.isupper():
            return self.letters.setdefault(size, self.random.choice([1, 2, 2, 3, 3, 4, 5, 9]))
        return int(size) if size.isdigit() else self.fixed.get(size, size)

    def _tensor(self, kind: str, *words: str) -> Operand:
        dtypes = [self.named["x"].dtype.name] if kind == "T" else TYPES.get(kind, [kind])
        pattern = next((word for word in words if re.match(r"\[|\d\+|(same|like|along)$", word)), "0+")
        domain = next((word for word in words if word not in (pattern, "const", "fed")), "")
        is_new = bool(domain) or "const" in words or "fed" in words
        if not is_new and self._chance(0.35 if self.named else 0.9):
            known = self.results[::-1] + [source.operand for source in self.sources if not source.domain]
            fitting = [one for one in known if one.dtype.name in dtypes and self._fits(one.shape, pattern)]
            if fitting:
                return self._adopt(fitting[0] if self._chance(0.6) else self.random.choice(fitting), pattern)
        domain = re.sub(r"(?<=:)\w+", lambda size: str(self._size(size[0])), domain)
        dtype = tf.as_dtype(self.random.choice(dtypes))
        shape = self._shape(pattern)
        if "const" in words or ("fed" not in words and self._chance(0.5 if self.named else 0.03)):
            if pattern == "like" or "const" in words:
                shape = [size if isinstance(size, int) else 1 for size in shape]
            if all(isinstance(size, int) for size in shape):
                return self._constant(dtype, shape, domain)
        operand = Operand(f"x{len(self.scope)}", dtype, shape)
        self.sources.append(Source(operand, domain))
        self.scope[operand.code] = _declare(operand).placeholder()
        return operand

    def _fits(self, shape: Shape, pattern: str) -> bool:
        if pattern.endswith("+"):
            return len(shape) >= int(pattern[:-1])
        if pattern == "like":
            pairs = zip(shape[::-1], self.named["x"].shape[::-1], strict=False)
            return all(size == other or 1 in (size, other) for size, other in pairs)
        if not pattern.startswith("["):
            return shape == self._shape(pattern)
        wanted = re.findall(r"\w+", pattern)
        return len(shape) == len(wanted) and all(
            isinstance(size, int) and size > 0
            if want.isupper() and want not in self.letters
            else size == self._size(want)
            for size, want in zip(shape, wanted, strict=True)
        )

    def _adopt(self, operand: Operand, pattern: str) -> Operand:
        """Gives the pattern's letters the operand's sizes."""
        for want, size in zip(re.findall(r"\w+", pattern), operand.shape, strict=False):
            if want.isupper():
                self.letters.setdefault(want, int(size))
        return operand

    def _shape(self, pattern: str) -> Shape:
        if pattern.startswith("["):
            return [self._size(size) for size in re.findall(r"\w+", pattern)]
        if pattern.endswith("+"):
            shape = self.random.choice([shape for shape in SHAPES if len(shape) >= int(pattern[:-1])])
            return [self._size(str(size)) for size in shape]
        subject = self.named["x"].shape
        if pattern == "like":
            return self.random.choice([subject, subject, [], subject[-1:], subject[:-1] + [1] * len(subject[-1:])])
        return subject[:1] if pattern == "along" else subject

    def _constant(self, dtype: Any, shape: Shape, domain: str) -> Operand:
        values = Values(self.random, self.random.choice([0, 0, 0, 0.3]))
        value = values.tensor(dtype, [int(size) for size in shape], domain, self._sizes())
        if not domain and dtype.is_numeric and self._chance(0.25):
            # The optimiser has rewrites for constants that are all zeros, all ones, and so on.
            value.fill(self.random.choice([0, 1, 1, 2, 10, 100]))
        if dtype.is_floating:
            # The fixtures' encoding has no more digits than the type needs.
            value = np.array(encode("", dtype, value)["values"], float).reshape(value.shape)
        code = f"c({value.tolist()}, {dtype.name!r})" if value.size else f"tf.zeros({shape}, {dtype.name!r})"
        return Operand(code, dtype, shape)

    def _guess_shape(self, tensor: Any) -> Shape:
        """An open size is taken to be the subject's on the same axis, or else the batch if it is the first."""
        subject = self.named["x"].shape if self.named else []

        def guess(axis: int) -> str:
            own = subject[axis] if len(subject) == tensor.shape.rank else None
            return own if isinstance(own, str) and own != "e" else "n" if axis else "b"

        return [guess(axis) if size is None else size for axis, size in enumerate(tensor.shape)]

    def _sizes(self) -> Sizes:
        batch = self.fixed.get("b", self.random.choice([0, 1, 1, 2, 2, 3, 3, 3, 4, 5]))
        n = self.fixed.get("n", self.random.choice([0, 1, 2, 2, 3, 3, 4, 9]))
        return Sizes(n, [self.random.choice([0, 1, 1, 2, 3]) for _ in range(batch)])

    def _feed(self, sources: list[Source]) -> Feed:
        values = Values(self.random, self.random.choice([0, 0, 0.1, 0.3, 0.3, 0.8]))
        sizes = self._sizes()
        victim = self.random.choice(sources) if sources and self._chance(0.25) else None
        feed = []
        for source in sources:
            operand = source.operand
            value = values.tensor(operand.dtype, [sizes.of(size) for size in operand.shape], source.domain, sizes)
            if source is victim:
                open_axes = [axis for axis, size in enumerate(operand.shape) if isinstance(size, str)]
                value = spoil(self.random, value, open_axes)
            feed.append(encode(operand.code, operand.dtype, value))
        return feed


def _declare(operand: Operand) -> Input:
    return Input(operand.code, operand.dtype.name, [size if isinstance(size, int) else None for size in operand.shape])


def _known_count(tensor: Any) -> int:
    count: int = tf.TensorShape([size or 1 for size in tensor.shape]).num_elements()
    return count


def generate(seed: int, rules: list[Rule], feeds: int) -> Program:
    random = Random(seed)
    depth = random.choice([1, 1, 2, 2, 3, 3, 4])
    with tf.Graph().as_default():
        generator = Generator(random)
        while len(generator.steps) < depth:
            generator.add(random.choice(rules))
        return generator.finish(feeds)
