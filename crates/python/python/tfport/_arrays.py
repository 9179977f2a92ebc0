"""Between NumPy and the native tensors. Numbers are shared, not copied, wherever that is safe."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfport import _native
from tfport._error import Error

Array = NDArray[Any]
PathLike = str | os.PathLike[str]
Feed = Mapping[str, ArrayLike] | PathLike


def _encoded(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return item
    raise Error(f"expected all numbers or all strings, but there is a {type(item).__name__}")


def _as_array(value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error(f"the rows are not all of one length: {error}") from None
    if array.dtype.kind in "SU" and not isinstance(value, np.ndarray):
        # NumPy would drop trailing zero bytes, and turn numbers among the strings into text.
        return np.asarray(value, dtype=object)
    if array.dtype == object and array.size and isinstance(array.flat[0], int | float | np.number):
        return np.array(array.tolist())
    return array


def to_native(value: ArrayLike) -> _native.Array:
    array = _as_array(value)
    if array.dtype.kind in "OSUT":
        return _native.Array.of_strings(array.shape, [_encoded(item) for item in array.ravel().tolist()])
    flat = array.astype(array.dtype.newbyteorder("="), copy=False).ravel()
    return _native.Array.borrow(array.dtype.name, array.shape, flat.view(np.uint8))


def _check_tells_integers_apart(floats: Array) -> None:
    """Ids that went through a float may have lost their last digits, though they are still whole numbers."""
    digits = np.finfo(floats.dtype).nmant + 1
    if np.any(np.abs(floats) >= 2.0**digits):
        raise Error(f"{floats.dtype} rounds integers from 2^{digits} on: keep the ids as integers from their source")


def converted(value: ArrayLike, dtype: np.dtype[Any]) -> _native.Array:
    """`value` as `dtype`, if that loses nothing but a float's precision."""
    array = _as_array(value)
    if dtype.kind in "OSUT":
        return to_native(array if array.size else array.astype(object))
    if array.dtype != dtype:
        if array.dtype.kind == "f" and dtype.kind in "iu":
            _check_tells_integers_apart(array)
        with np.errstate(invalid="ignore"):
            cast = array.astype(dtype) if array.dtype.kind in "biuf" else None
        if cast is None or (dtype.kind != "f" and not np.array_equal(cast, array)):
            raise Error(f"these values of {array.dtype} are not all {dtype}")
        array = cast
    return to_native(array)


class _Elements:
    """Shows a tensor's memory to NumPy, and keeps it alive."""

    def __init__(self, tensor: _native.Array, dtype: np.dtype[Any]) -> None:
        self.tensor = tensor
        data = (tensor.address, not tensor.exclusive)
        self.__array_interface__ = {"version": 3, "shape": tuple(tensor.shape), "typestr": dtype.str, "data": data}


def from_native(tensor: _native.Array) -> Array:
    """A writable array. Strings become `bytes` objects, and bfloat16, which NumPy lacks, float32."""
    if tensor.dtype == "string":
        return np.array(tensor.strings(), dtype=object).reshape(tensor.shape)
    if tensor.dtype == "bfloat16":
        bits = np.asarray(_Elements(tensor, np.dtype(np.uint16))).astype(np.uint32)
        bits <<= 16
        return bits.view(np.float32)
    array = np.asarray(_Elements(tensor, np.dtype(tensor.dtype)))
    return array if tensor.exclusive else array.copy()


def _nested(value: Any) -> Any:
    """Plain lists, numbers and strings."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_nested(item) for item in value]
    if not isinstance(value, int | float | str | bytes):
        raise Error(f"expected numbers or strings in the lists, but there is a {type(value).__name__}")
    return value


def _is_nested(value: Any) -> bool:
    """Whether NumPy makes no plain array of these rows: they differ in length, or are lists in a column of objects."""
    holds_objects = getattr(getattr(value, "dtype", None), "kind", None) == "O" and value.ndim == 1
    if not (holds_objects or isinstance(value, list | tuple)):
        return False
    if not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0 for row in value):
        return False
    lengths = {len(row) for row in value}
    return len(lengths) > (0 if holds_objects else 1)


def feed_to_native(feed: Feed) -> list[tuple[str, object]] | PathLike:
    if isinstance(feed, str | os.PathLike):
        return feed
    values: list[tuple[str, object]] = []
    for name, value in feed.items():
        try:
            values.append((name, _nested(value) if _is_nested(value) else to_native(value)))
        except Error as error:
            raise Error(f"input `{name}`: {error}", "feed") from None
    return values


def named_from_native(tensors: Iterable[tuple[str, _native.Array]]) -> dict[str, Array]:
    return {name: from_native(tensor) for name, tensor in tensors}
