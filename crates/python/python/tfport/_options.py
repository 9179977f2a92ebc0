"""Keyword arguments are the command line's flags, so the two cannot drift apart."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from tfport._arrays import PathLike


class ModelOptions(TypedDict, total=False):
    """Which part of a model to load, and within which limits."""

    signature: str | None
    tags: Sequence[str]
    inputs: Sequence[str]
    outputs: Sequence[str]
    shape: Mapping[str, Sequence[int | str | None]]
    set: Mapping[str, Any]
    ragged: Sequence[tuple[str, str]]
    sparse: Sequence[tuple[str, str, str]]
    assets: PathLike | None
    memory_limit: int | str
    max_iterations: int


class ConvertOptions(ModelOptions, total=False):
    """The model's options, and those of the targets."""

    cut: bool
    opset: int
    unchecked_ids: bool
    name: str
    max_batch_size: int
    schema: str
    bind: Mapping[str, str]
    engine: str
    precompute: bool
    json_constants: bool


def _text(option: str, value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if option == "set":
        return json.dumps(np.asarray(value).tolist())
    if isinstance(value, Sequence):
        return ",".join("?" if item is None else str(item) for item in value)
    return str(value)


def _values(option: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{key}={_text(option, item)}" for key, item in value.items())
    else:
        yield from (_text(option, item) for item in (value if isinstance(value, list | tuple) else [value]))


def flags(options: Mapping[str, object], known: frozenset[str]) -> list[str]:
    """The flags that `options` stand for."""
    spelled = []
    for option, value in options.items():
        if option not in known:
            raise TypeError(f"unexpected keyword argument {option!r}; the options are {', '.join(sorted(known))}")
        flag = "--" + option.replace("_", "-")
        if value is True:
            spelled.append(flag)
        elif value is not None and value is not False:
            spelled.extend(f"{flag}={text}" for text in _values(option, value))
    return spelled
