"""Checking and converting models."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

from tfport import _native
from tfport._arrays import Array, Feed, PathLike, feed_to_native, named_from_native
from tfport._error import Error, from_native
from tfport._live import Source, as_path
from tfport._options import ConvertOptions, ModelOptions, options_to_native

Target = Literal["onnx", "triton", "vespa"]


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote."""

    files: tuple[Path, ...]
    manifest: Path
    notes: tuple[str, ...]
    """Each known difference from TensorFlow."""
    fields: tuple[str, ...]
    """The fields that a Vespa schema needs."""
    cells_per_query: int | None = None
    """The work that a Vespa profile does once for a query."""
    cells_per_document: int | None = None
    """The work that it does for each document."""


def convert(
    model: Source,
    output: PathLike,
    *,
    to: Target | None = None,
    input_signature: Sequence[Any] | None = None,
    **options: Unpack[ConvertOptions],
) -> Conversion:
    """Converts any model that `load` takes. `to` may be left out if `output` ends in `.onnx`."""
    native_options = options_to_native(options, ConvertOptions.__optional_keys__)
    with as_path(model, input_signature) as path:
        written = _native.convert(path, output, to, native_options)
    files, notes, fields = tuple(written["files"]), tuple(written["notes"]), tuple(written["fields"])
    return Conversion(files, written["manifest"], notes, fields, *(written["cost"] or (None, None)))


def check(
    model: Source,
    *,
    to: Target | None = None,
    cut: bool = False,
    weights: bool = False,
    input_signature: Sequence[Any] | None = None,
    **options: Unpack[ModelOptions],
) -> list[Error]:
    """Every problem with a model, or with converting it `to` a target. `weights` also reads the data."""
    native_options = options_to_native(options, ModelOptions.__optional_keys__)
    with as_path(model, input_signature) as path:
        problems = _native.check(path, to, cut, weights, native_options)
    return [from_native([problem]) for problem in problems]


def encode(
    manifest: PathLike, feed: Feed, *, model: PathLike | None = None, assets: PathLike | None = None
) -> dict[str, Array] | list[dict[str, str]]:
    """Turns a feed for the original model into one for the converted model.

    That is arrays by input name, or for Vespa a dict per example, from rank feature to tensor literal.
    `model` and `assets` say where the original and its vocabularies are now, which precomputed fields need.
    """
    converted, fed = _native.Manifest(manifest, model, assets), feed_to_native(feed)
    if converted.takes_examples():
        return [dict(features) for features in converted.encode_examples(fed)]
    return named_from_native(converted.encode(fed))


def encode_queries(manifest: PathLike, feed: Feed) -> list[dict[str, Any]]:
    """The body of a request to Vespa for each example of a feed, which needs no input of a document."""
    bodies = _native.Manifest(manifest, None, None).encode_queries(feed_to_native(feed))
    return [json.loads(body) for body in bodies]
