"""The keyword arguments of `load`, `check` and `convert`."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from tfport._arrays import PathLike


class ModelOptions(TypedDict, total=False):
    """Which part of a model to load, and within which limits."""

    signature: str | None
    concrete_function: int
    tags: Sequence[str]
    inputs: Sequence[str]
    outputs: Sequence[str]
    shape: Mapping[str, Sequence[int | str | None]]
    set: Mapping[str, Any]
    ragged: Sequence[tuple[str, str]]
    sparse: Sequence[tuple[str, str, str]]
    parsed: bool
    assets: PathLike | None
    memory_limit: int | str
    max_iterations: int


class ConvertOptions(ModelOptions, total=False):
    """The model's options, and those of the targets."""

    cut: bool
    ops_library: bool
    opset: int
    unchecked_ids: bool
    rename_inputs: Sequence[str] | Mapping[str, str]
    rename_outputs: Sequence[str] | Mapping[str, str]
    inputs_as_nchw: Sequence[str]
    outputs_as_nchw: Sequence[str]
    name: str
    max_batch_size: int
    schema: str
    bind: Mapping[str, str]
    engine: str
    precompute: bool
    constants: Literal["binary", "json"]
    retrieve: str
    cells: Literal["float", "bfloat16"]


def _names(value: str | Iterable[str]) -> list[str]:
    """A list of names, of which each may be several with commas between them."""
    return [name.strip() for names in _list(value) for name in names.split(",") if name.strip()]


def _list(value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _new_names(value: str | Iterable[str] | Mapping[str, str]) -> list[str]:
    return [f"{old}={new}" for old, new in value.items()] if isinstance(value, Mapping) else _names(value)


def _sizes(shape: str | int | Iterable[int | str | None]) -> str:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        return str(shape)
    return ",".join("?" if size is None else str(size) for size in shape)


def _json_or_text(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    return json.dumps(np.asarray(value).tolist())


# The options that Python can spell in more ways than the library takes.
_NORMALISERS: dict[str, Callable[[Any], object]] = {
    "tags": _names,
    "inputs": _list,
    "outputs": _names,
    "shape": lambda shapes: [(name, _sizes(shape)) for name, shape in shapes.items()],
    "set": lambda values: [(name, _json_or_text(value)) for name, value in values.items()],
    "ragged": lambda features: [_names(parts) for parts in _list(features)],
    "sparse": lambda features: [_names(parts) for parts in _list(features)],
    "rename_inputs": _new_names,
    "rename_outputs": _new_names,
    "inputs_as_nchw": _names,
    "outputs_as_nchw": _names,
    "memory_limit": str,
    "bind": lambda features: list(features.items()),
}


def options_to_native(options: Mapping[str, object], known: frozenset[str]) -> dict[str, object]:
    """A value for each of the `known` options, which is `None` if it was not given."""
    native: dict[str, object] = dict.fromkeys(known)
    for option, value in options.items():
        if option not in known:
            raise TypeError(f"unexpected keyword argument {option!r}; the options are {', '.join(sorted(known))}")
        if value is not None:
            native[option] = _NORMALISERS[option](value) if option in _NORMALISERS else value
    return native
