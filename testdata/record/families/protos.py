"""Protocol buffers that carry their own definition, such as TensorFlow Ranking's example lists."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from recorder import Family

Field = descriptor_pb2.FieldDescriptorProto

# Each of protobuf's types, with the type that it is read as and some values.
KINDS: dict[str, tuple[Any, list[Any]]] = {
    "double": (tf.float64, [0.1, -2.0]),
    "float": (tf.float32, [0.5, -3.25]),
    "int64": (tf.int64, [-(2**62), 300]),
    "uint64": (tf.uint64, [2**63 + 1, 1]),
    "int32": (tf.int32, [-7, 2**31 - 1]),
    "fixed64": (tf.uint64, [2**40, 2]),
    "fixed32": (tf.uint32, [2**32 - 1, 3]),
    "bool": (tf.bool, [True, False]),
    "string": (tf.string, ["é", ""]),
    "bytes": (tf.string, [b"ab", b"\xff\x00"]),
    "uint32": (tf.uint32, [2**32 - 2, 4]),
    "enum": (tf.int32, [-1, 5]),
    "sfixed32": (tf.int32, [-9, 9]),
    "sfixed64": (tf.int64, [-(2**50), 6]),
    "sint32": (tf.int32, [-(2**31), 70]),
    "sint64": (tf.int64, [-(2**63), 2**63 - 1]),
}


def definition() -> Any:
    """A message with four fields of each type: single, with a default, repeated and packed."""
    file = descriptor_pb2.FileDescriptorProto(name="all.proto", package="test")
    file.enum_type.add(name="Level", value=[{"name": "HIGH", "number": 5}, {"name": "LOW", "number": -1}])
    message = file.message_type.add(name="All", extension_range=[{"start": 100, "end": 200}])
    for kind, (_, values) in KINDS.items():
        default = {"enum": "LOW", "bool": "true", "bytes": "ab"}.get(kind, str(values[0]))
        forms: dict[str, dict[str, Any]] = {
            "one": {"label": Field.LABEL_OPTIONAL},
            "default": {"label": Field.LABEL_OPTIONAL, "default_value": default},
            "many": {"label": Field.LABEL_REPEATED},
            "packed": {"label": Field.LABEL_REPEATED, "options": {"packed": kind not in ("string", "bytes")}},
        }
        for form, settings in forms.items():
            field = message.field.add(name=f"{form}_{kind}", number=len(message.field) + 1, **settings)
            field.type = getattr(Field, f"TYPE_{kind.upper()}")
            if kind == "enum":
                field.type_name = ".test.Level"
    file.extension.add(name="more", number=100, extendee=".test.All", type="TYPE_INT32", label="LABEL_OPTIONAL")
    return file


def decode(file: Any, message: str, fields: dict[str, Any], serialised: Any) -> Any:
    source = b"bytes://" + descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString()
    return tuple(tf.io.decode_proto(serialised, message, list(fields), list(fields.values()), source))


def every_type(family: Family) -> None:
    file = definition()
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    make = message_factory.GetMessageClass(pool.FindMessageTypeByName("test.All"))
    read = partial(partial, decode, file, "test.All")
    for form in ["one", "default", "many", "packed"]:
        first, second = (
            make(
                **{
                    f"{form}_{kind}": values[at] if form in ("one", "default") else values
                    for kind, (_, values) in KINDS.items()
                }
            ).SerializeToString()
            for at in (0, 1)
        )
        fields = {f"{form}_{kind}": dtype for kind, (dtype, _) in KINDS.items()}
        family.case(form, read(fields), [first, b"", first + second])
    wide = make(one_float=0.1, one_int32=-1, one_fixed32=2**32 - 1).SerializeToString()
    widened = read({"one_fixed32": tf.uint64, "one_float": tf.float64, "one_int32": tf.int64})
    family.case("widened", widened, [[wide, b""], [b"", wide]])
    family.case("extension", read({"test.more": tf.int32}), b"\xa0\x06\x07")
    doubles = read({"one_double": tf.float64, "packed_double": tf.float64})
    family.case("other_wire_type", doubles, [b"\x08\x01"])
    family.case("no_messages", doubles, np.array([], object), error="at least one message")
    damaged = {"cut_short": b"\x09\x00", "too_long": b"\x7a\x05a", "zero_tag": b"\x00", "half_packed": b"\x22\x03abc"}
    for name, message in damaged.items():
        family.case(name, doubles, [b"", message], error="position 1 is no valid protocol buffer")


def example_lists(family: Family) -> None:
    file = descriptor_pb2.FileDescriptorProto(name="list.proto", syntax="proto3")
    message = file.message_type.add(name="List")
    message.field.add(name="examples", number=1, type="TYPE_BYTES", label="LABEL_REPEATED")
    message.field.add(name="context", number=2, type="TYPE_BYTES", label="LABEL_OPTIONAL")

    def entry(tag: int, value: float) -> bytes:
        example = tf.train.Example(features={"feature": {"x": {"float_list": {"value": [value]}}}})
        return bytes([tag, example.ByteSize(), *example.SerializeToString()])

    def scores(lists: Any) -> Any:
        sizes, (context, examples) = decode(file, "List", {"context": tf.string, "examples": tf.string}, lists)
        features = {"x": tf.io.FixedLenFeature([], tf.float32, -1.0)}
        query, items = (tf.io.parse_example(tf.reshape(part, [-1]), features)["x"] for part in (context, examples))
        return sizes, query[:, None] * tf.reshape(items, tf.shape(examples))

    family.case("example_lists", scores, [entry(10, 1) + entry(18, 2) + entry(10, 3), entry(10, 4), entry(18, 5)])


def record(family: Family) -> None:
    every_type(family)
    example_lists(family)
