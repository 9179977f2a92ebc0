"""Keras models and TensorFlow functions in memory. The caller's TensorFlow saves one, and tfport reads what it wrote."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tfport._arrays import PathLike
from tfport._error import Error

Source = PathLike | Callable[..., Any]
"""A model's path, a Keras model, a `tf.function` or a concrete function."""


@dataclass(frozen=True)
class Call:
    """How a live model is called."""

    function: Callable[[Any], Any]
    specs: Any
    """The nest that `function` takes, with a spec in place of each tensor."""
    input_names: Sequence[str | None]
    """What the model calls each leaf of `specs`."""
    output_names: Sequence[str] = ()


@contextmanager
def as_path(model: Source, input_signature: Sequence[Any] | None) -> Iterator[PathLike]:
    """A path as it is, and a live model as a SavedModel that lasts as long as the context."""
    if isinstance(model, str | bytes | os.PathLike):
        if input_signature is not None:
            raise TypeError("`input_signature` is for a live model; state a file's shapes with `shape`")
        yield model
        return
    # Whoever has a live model has imported TensorFlow, and nobody else should wait for it.
    tf = sys.modules.get("tensorflow")
    if tf is not None and hasattr(model, "layers") and hasattr(model, "predict"):
        call = _keras_call(tf, model, input_signature)
    elif tf is not None and isinstance(model, tf.types.experimental.Callable):
        call = _function_call(tf, model, input_signature)
    else:
        raise TypeError(f"expected a path, a Keras model on TensorFlow or a tf.function, not {type(model).__name__}")
    with tempfile.TemporaryDirectory(prefix="tfport-") as folder:
        _save(tf, call, folder)
        yield folder


def _needs_signature(what: str) -> Error:
    error = Error(f"{what} does not state its inputs", "needs_sizes")
    error.help = "give `input_signature`, a list with a tf.TensorSpec, or a nest of them, for each argument"
    error.add_note(f"  help: {error.help}")
    return error


def _keras_call(tf: Any, model: Any, input_signature: Sequence[Any] | None) -> Call:
    # A subclassed model has no symbolic inputs.
    symbols = getattr(model, "inputs", None) or []
    names = getattr(model, "input_names", None) or [symbol.name for symbol in symbols]
    if input_signature is not None:
        specs = input_signature[0] if len(input_signature) == 1 else list(input_signature)
    elif symbols:
        # A Sequential model of Keras 3 has no `input`.
        specs = tf.nest.map_structure(lambda symbol: _spec_of(tf, symbol), getattr(model, "input", symbols[0]))
    else:
        raise _needs_signature("this Keras model")
    leaves = tf.nest.flatten(specs)
    if isinstance(specs, Mapping):
        names = _paths(tf, specs)
    elif len(names) != len(leaves):
        names = [None] * len(leaves)
    names = [getattr(spec, "name", None) or name for spec, name in zip(leaves, names, strict=True)]
    output_names = getattr(model, "output_names", None) or [layer.name for layer in model.layers[-1:] if symbols]
    return Call(lambda inputs: model(inputs, training=False), specs, names, output_names)


def _spec_of(tf: Any, symbol: Any) -> Any:
    if hasattr(symbol, "type_spec"):
        spec = symbol.type_spec
        return tf.TensorSpec(spec.shape, spec.dtype) if isinstance(spec, tf.TensorSpec) else spec
    if symbol.sparse:
        return tf.SparseTensorSpec(symbol.shape, symbol.dtype)
    if getattr(symbol, "ragged", False):
        return tf.RaggedTensorSpec(symbol.shape, symbol.dtype)
    return tf.TensorSpec(symbol.shape, symbol.dtype)


def _function_call(tf: Any, function: Any, input_signature: Sequence[Any] | None) -> Call:
    if hasattr(function, "get_concrete_function"):
        if input_signature is None and function.input_signature is None:
            raise _needs_signature("this tf.function")
        function = function.get_concrete_function(*input_signature or ())
    elif input_signature is not None:
        raise TypeError("a concrete function takes no `input_signature`; narrow its shapes with `shape`")
    specs = function.structured_input_signature
    names = [getattr(spec, "name", None) for spec in tf.nest.flatten(specs)]
    return Call(lambda arguments: function(*arguments[0], **arguments[1]), specs, names)


def _paths(tf: Any, nest: Any) -> list[str]:
    """For each leaf, the keys and positions that lead to it."""
    return ["_".join(map(str, path)) for path in tf.__internal__.nest.yield_flat_paths(nest)]


def _components(tf: Any, names: Sequence[str], leaves: Sequence[Any]) -> dict[str, Any]:
    """Each tensor or spec by its port's name. The parts of a ragged or sparse one are numbered."""
    ports = {}
    for name, leaf in zip(names, leaves, strict=True):
        parts = tf.nest.flatten(leaf, expand_composites=True)
        for number, part in enumerate(parts):
            port = name if len(parts) == 1 else f"{name}_{number}"
            if port in ports:
                raise Error(f"two of the model's ports are named `{port}`", "model")
            ports[port] = part
    return ports


def _named_results(tf: Any, results: Any, names: Sequence[str]) -> dict[str, Any]:
    leaves = tf.nest.flatten(results)
    if isinstance(results, Mapping):
        names = _paths(tf, results)
    elif len(set(names)) != len(leaves):
        names = [f"output_{position}" for position in range(len(leaves))]
    return {name: result for name, result in _components(tf, names, leaves).items() if result is not None}


def _save(tf: Any, call: Call, folder: str) -> None:
    # The other leaves are the Python values that a function was traced with.
    leaves = tf.nest.flatten(call.specs)
    fed = [position for position, leaf in enumerate(leaves) if isinstance(leaf, tf.TypeSpec)]
    names = [call.input_names[position] or f"input_{position}" for position in fed]
    specs = [leaves[position] for position in fed]

    def serve(*tensors: Any) -> dict[str, Any]:
        given = dict(zip(fed, tf.nest.pack_sequence_as(specs, tensors, expand_composites=True), strict=True))
        inputs = tf.nest.pack_sequence_as(call.specs, [given.get(at, leaf) for at, leaf in enumerate(leaves)])
        return _named_results(tf, call.function(inputs), call.output_names)

    ports = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in _components(tf, names, specs).items()]
    signature = tf.function(serve).get_concrete_function(*ports)
    # Only what the trace captured is saved, so a custom layer needs no config. A table's handle knows its table.
    handles = [handle for handle in signature.captured_inputs if hasattr(handle, "_parent_trackable")]
    root = tf.Module()
    root.captured = [*signature.variables, *(handle._parent_trackable() for handle in handles)]
    tf.saved_model.save(root, folder, signature)
