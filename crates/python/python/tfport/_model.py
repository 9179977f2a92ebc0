"""Loading and running models."""

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol, Unpack, overload

from tfport import _native
from tfport._arrays import Array, Feed, feed_to_native, named_from_native
from tfport._live import Source, as_path
from tfport._options import ModelOptions, options_to_native
from tfport._stored import Stored, contents_of


class ArrowRows(Protocol):
    """A `pyarrow.RecordBatch` or `Table`, or another library's table that offers Arrow's C interface."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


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


def pads_to_native(pad: Mapping[str, object] | None) -> list[tuple[str, str]]:
    return [(name, value.decode() if isinstance(value, bytes) else str(value)) for name, value in (pad or {}).items()]


class Model:
    """A loaded model. Its weights stay in their files, and many threads may run it at once."""

    def __init__(
        self, path: Source, *, input_signature: Sequence[Any] | None = None, **options: Unpack[ModelOptions]
    ) -> None:
        self._options = options_to_native(options, ModelOptions.__optional_keys__)
        if assets := options.get("assets"):
            self._options["assets"] = os.path.abspath(assets)
        with ExitStack() as files:
            saved = files.enter_context(as_path(path, input_signature))
            self._adopt(_native.Model(saved, self._options), os.path.abspath(saved), is_live=saved is not path)
            # The files of a live model hold its weights, so they last as long as this object.
            weakref.finalize(self, files.pop_all().close)

    def _adopt(self, model: _native.Model, path: str, is_live: bool) -> None:
        self._model = model
        self._path = path
        self._is_live = is_live
        self.signature = model.signature()
        self.inputs = _ports(model.inputs())
        self.outputs = _ports(model.outputs())

    def __getstate__(self) -> Stored:
        contents = contents_of(self._path) if self._is_live else None
        return Stored(self._path, self._options, self._model.fingerprint(), contents)

    def __setstate__(self, stored: Stored) -> None:
        self._options = stored.options
        self._adopt(*stored.load(self), is_live=stored.contents is not None)

    @overload
    def run(self, feed: Feed) -> dict[str, Array]: ...
    @overload
    def run(self, feed: ArrowRows, *, keep: Sequence[str] = (), pad: Mapping[str, object] | None = None) -> Any: ...
    def run(self, feed: Any, *, keep: Sequence[str] = (), pad: Mapping[str, object] | None = None) -> Any:
        """Evaluates the model on values by input name, or on a feed file. Strings come out as `bytes`.

        An Arrow batch gives a `pyarrow.RecordBatch`, and a table a `pyarrow.Table`, with the columns to `keep` and one
        for each output. `pad` says by column what to pad short lists with.

        The variables and tables that a run writes keep their values for the next one, unless it fails.
        """
        # A pandas frame has both, and counts as the mapping that it is.
        if hasattr(feed, "items") or not hasattr(feed, "__arrow_c_stream__"):
            if keep or pad:
                raise TypeError("`keep` and `pad` are for Arrow batches and tables")
            return named_from_native(self._model.run(feed_to_native(feed)))
        import pyarrow

        answers = self._model.run_arrow(feed, [keep] if isinstance(keep, str) else list(keep), pads_to_native(pad))
        reader = pyarrow.RecordBatchReader.from_stream(answers)
        return reader.read_next_batch() if isinstance(feed, pyarrow.RecordBatch) else reader.read_all()

    def __repr__(self) -> str:
        return f"<tfport.Model: {[port.name for port in self.inputs]} -> {[port.name for port in self.outputs]}>"


def load(path: Source, *, input_signature: Sequence[Any] | None = None, **options: Unpack[ModelOptions]) -> Model:
    """Loads a SavedModel, Keras file, GraphDef, checkpoint or channel spec, or a live Keras model or `tf.function`.

    `input_signature` has the specs of the arguments, for a live model that does not state them.
    """
    return Model(path, input_signature=input_signature, **options)
