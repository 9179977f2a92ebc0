"""Records what TensorFlow answers for small cases, as the fixtures in testdata/ops.

A family is written as NAME.pb, a GraphDef with each case under its own name scope, and NAME.jsonl, with a line per
case: its feed, and TensorFlow's outputs or the fact that it failed.
"""

import inspect
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

Array = NDArray[Any]
v1 = tf.compat.v1


@dataclass(frozen=True)
class Feed:
    """A placeholder's value, and the shape that the graph declares for it."""

    value: Array
    shape: list[int | None] | None
    op: str = "Placeholder"


def array(value: Any) -> Array:
    """Python floats become float32, ints int64, and text bytes. NumPy values keep their type."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "USO":
        return np.asarray(value)
    plain = np.asarray(value)
    if plain.dtype.kind in "USO":
        items = np.asarray(value, dtype=object)
        encoded = [item.encode() if isinstance(item, str) else item for item in items.flat]
        return np.array(encoded, dtype=object).reshape(items.shape)
    return plain.astype(np.float32) if plain.dtype.kind == "f" else plain


def fixed(value: Any) -> Feed:
    """A feed whose every size is declared. A plain value leaves its first size open."""
    return Feed(array(value), list(array(value).shape))


def loose(value: Any) -> Feed:
    """A feed of which only the rank is declared."""
    return Feed(array(value), [None] * array(value).ndim)


def unranked(value: Any) -> Feed:
    """A feed of which nothing is declared."""
    return Feed(array(value), None)


def call(op: str, *operands: Any, **attributes: Any) -> Any:
    """A raw op, whatever its operands are called."""
    function = getattr(tf.raw_ops, op)
    return function(**dict(zip(inspect.signature(function).parameters, operands, strict=False)), **attributes)


def _as_feed(value: Any) -> Feed:
    if isinstance(value, Feed):
        return value
    return Feed(array(value), [size if axis else None for axis, size in enumerate(array(value).shape)])


def encode(name: str, dtype: Any, value: Any) -> dict[str, Any]:
    """A named tensor as the fixtures hold it."""
    flat = np.asarray(value, dtype=object if dtype == tf.string else None).flat
    values: list[Any]
    if dtype == tf.string:
        values = [item.decode("latin-1") for item in flat]
    elif dtype.is_floating:
        texts = [str(item if dtype == tf.float64 else np.float32(item)) for item in flat]
        values = [float(text) if np.isfinite(float(text)) else text for text in texts]
    else:
        values = [item.item() for item in flat]
    return {"name": name, "dtype": dtype.name, "shape": list(np.shape(value)), "values": values}


def decode(encoded: dict[str, Any]) -> Array:
    """The value that `encode` was given."""
    dtype = tf.as_dtype(encoded["dtype"])
    values = encoded["values"]
    if dtype == tf.string:
        values = [text.encode("latin-1") for text in values]
    elif dtype.is_floating:
        values = [float(value) for value in values]
    return np.array(values, dtype.as_numpy_dtype).reshape(encoded["shape"])


def encode_all(tensors: list[Any], values: list[Any]) -> list[dict[str, Any]]:
    """Each value under the name of its tensor's node."""
    return [encode(tensor.op.name, tensor.dtype, value) for tensor, value in zip(tensors, values, strict=True)]


class Family:
    """The cases of one module in `families`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self._graph = tf.Graph()
        self._cases: dict[str, dict[str, Any]] = {}

    def backdate(self, version: int) -> None:
        """Gives the graph an earlier version, at which TensorFlow still runs the ops that it has since retired."""
        with self._graph.as_default():
            tf.import_graph_def(v1.GraphDef(versions={"producer": version}))

    def floats(self, *shape: int, dtype: Any = np.float32) -> Array:
        """Normal values with few digits, which keep the files small."""
        return np.asarray(np.round(self.rng.standard_normal(shape), 2)).astype(dtype)

    def ints(self, end: int, *shape: int, dtype: Any = np.int64) -> Array:
        """Integers from 0 to below `end`."""
        return np.asarray(self.rng.integers(0, end, shape)).astype(dtype)

    def case(
        self,
        name: str,
        function: Callable[..., Any],
        *feeds: Any,
        error: str | None = None,
        tolerance: float | None = None,
        tags: tuple[str, ...] = (),
        optimised: bool = False,
        successor: Callable[..., Any] | None = None,
    ) -> None:
        """Calls `function` with a placeholder per feed. It may return any nest of tensors, ragged and sparse too.

        With `error`, TensorFlow must fail, and tfport's message must contain that text. `tolerance` replaces the
        relative and absolute one of the outputs' types. `tags` are for the tests that read the case. With
        `optimised`, the answers are those of a session with default settings, whose graph optimiser may change them.
        For an op that TensorFlow no longer runs, `successor` does the same with the op that replaced it, and answers.
        """
        if name in self._cases:
            raise ValueError(f"{self.name} has two cases called {name}")
        given = [_as_feed(feed) for feed in feeds]
        with self._graph.as_default(), self._graph.name_scope(f"{name}/"):
            types = [tf.string if feed.value.dtype == object else feed.value.dtype for feed in given]
            inputs = [call(feed.op, types[i], feed.shape, name=f"in{i}") for i, feed in enumerate(given)]
            results = tf.nest.flatten(function(*inputs), expand_composites=True)
            outputs = [tf.identity(result, f"out{i}") for i, result in enumerate(results)]
            fetched = tf.nest.flatten(successor(*inputs)) if successor else outputs
        values = {tensor: feed.value for tensor, feed in zip(inputs, given, strict=True)}
        with self._optimising_session(fetched, inputs) if optimised else self._plain_session() as session:
            answers = self._run(session, name, fetched, values, fails=error is not None)
        record = {
            "name": name,
            "error": error,
            "tolerance": tolerance,
            "tags": list(tags) or None,
            "inputs": encode_all(inputs, list(values.values())),
            "outputs": [tensor.op.name for tensor in outputs],
            "answers": answers and encode_all(outputs, answers),
        }
        self._cases[name] = {key: value for key, value in record.items() if value is not None}

    def _plain_session(self) -> Any:
        """A session whose answers come from the kernels themselves, not from what the optimiser makes of them."""
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        config.graph_options.place_pruned_graph = True
        return v1.Session(graph=self._graph, config=config)

    def _optimising_session(self, outputs: list[Any], inputs: list[Any]) -> Any:
        """A default session on one case alone, since it places every node, and other cases may have no kernel."""
        ends = [tensor.op.name for tensor in outputs + inputs]
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(v1.graph_util.extract_sub_graph(self._graph.as_graph_def(), ends), name="")
        return v1.Session(graph=graph)

    def _run(
        self, session: Any, name: str, outputs: list[Any], values: dict[Any, Array], fails: bool
    ) -> list[Any] | None:
        feed = {tensor.name: value for tensor, value in values.items()}
        try:
            answers: list[Any] = session.run([tensor.name for tensor in outputs], feed)
        except tf.errors.OpError:
            if fails:
                return None
            raise
        if fails:
            raise ValueError(f"TensorFlow does not fail on {self.name}/{name}: it gives {answers}")
        return answers

    def write(self, folder: Path) -> None:
        graph = self._graph.as_graph_def()
        graph.ClearField("debug_info")
        (folder / f"{self.name}.pb").write_bytes(graph.SerializeToString(deterministic=True))
        lines = [json.dumps(case, separators=(",", ":")) + "\n" for case in self._cases.values()]
        (folder / f"{self.name}.jsonl").write_text("".join(lines))
