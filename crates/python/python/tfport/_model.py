"""Loading and running models."""

from dataclasses import dataclass
from typing import Unpack

from tfport import _native
from tfport._arrays import Array, Feed, PathLike, feed_to_native, named_from_native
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

    def __init__(self, path: PathLike, **options: Unpack[ModelOptions]) -> None:
        self._model = _native.Model(path, options_to_native(options, ModelOptions.__optional_keys__))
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


def load(path: PathLike, **options: Unpack[ModelOptions]) -> Model:
    """Loads a SavedModel, a GraphDef, a checkpoint or a channel spec."""
    return Model(path, **options)
