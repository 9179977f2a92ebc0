"""Loading and running models."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Unpack

from tfport import _native
from tfport._arrays import Array, Feed, feed_to_native, named_from_native
from tfport._live import Source, as_path
from tfport._options import ModelOptions, options_to_native


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: str
    """Such as `float32`, `int64` or `string`."""
    shape: tuple[int | str | None, ...] | None
    """`None` if the rank is unknown. Sizes that must be equal share a name, and an unknown one is `None`."""


def _ports(fields: list[tuple[str, str, list[int | str | None] | None]]) -> tuple[Port, ...]:
    return tuple(Port(name, dtype, None if shape is None else tuple(shape)) for name, dtype, shape in fields)


class Model:
    """A loaded model. Its weights stay in their files, and many threads may run it at once."""

    def __init__(
        self, path: Source, *, input_signature: Sequence[Any] | None = None, **options: Unpack[ModelOptions]
    ) -> None:
        native_options = options_to_native(options, ModelOptions.__optional_keys__)
        with ExitStack() as files:
            self._model = _native.Model(files.enter_context(as_path(path, input_signature)), native_options)
            # The files of a live model hold its weights, so they last as long as this object.
            weakref.finalize(self, files.pop_all().close)
        self.signature = self._model.signature()
        self.inputs = _ports(self._model.inputs())
        self.outputs = _ports(self._model.outputs())

    def run(self, feed: Feed) -> dict[str, Array]:
        """Evaluates the model on values by input name, or on a feed file. Strings come out as `bytes`.

        The variables and tables that a run writes keep their values for the next one, unless it fails.
        """
        return named_from_native(self._model.run(feed_to_native(feed)))

    def __repr__(self) -> str:
        return f"<tfport.Model: {[port.name for port in self.inputs]} -> {[port.name for port in self.outputs]}>"


def load(path: Source, *, input_signature: Sequence[Any] | None = None, **options: Unpack[ModelOptions]) -> Model:
    """Loads a SavedModel, a GraphDef, a checkpoint or a channel spec, or a live Keras model or `tf.function`.

    `input_signature` has the specs of the arguments, for a live model that does not state them.
    """
    return Model(path, input_signature=input_signature, **options)
