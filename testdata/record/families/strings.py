"""String ops."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family

raw = tf.raw_ops
text = tf.strings
LINES = ["Hello,  wide World", "", " \ta,b,,c\x0b ", "Straße ÉTÉ ΟΔΟΣ 日本", ",", "one"]


def hashes(family: Family) -> None:
    keys = [
        bytes(family.ints(26, length, dtype=np.uint8) + 97) for length in [*range(10), 16, 17, 33, 64, 65, 128, 192]
    ]
    family.case("hash_fast", lambda x: text.to_hash_bucket_fast(x, 2**63 - 1), keys)
    family.case("hash_strong", lambda x: text.to_hash_bucket_strong(x, 1000003, [7, -1]), keys)
    family.case("hash_legacy", lambda x: text.to_hash_bucket(x, 1000003), keys)


def numbers(family: Family) -> None:
    floats = [0.0, -0.0, 0.5, -2.5, 1234567.9, 1e-5, 100000.0, 3e38, np.inf, -np.inf, np.nan]
    formats: list[dict[str, Any]] = [
        {},
        {"precision": 0},
        {"precision": 2, "width": 9, "fill": "0"},
        {"scientific": True},
        {"shortest": True},
        {"shortest": True, "precision": 3, "width": 8, "fill": "-"},
        {"precision": 1, "fill": "+"},
    ]
    for index, options in enumerate(formats):
        family.case(f"format_float{index}", partial(text.as_string, **options), floats)
    family.case("format_double", text.as_string, np.float64([0.1, 1e15 + 0.5]))
    family.case("format_int", text.as_string, [0, -7, 2**63 - 1, -(2**63)])
    family.case("format_int_padded", partial(text.as_string, width=4, fill="0"), np.int32([5, -7, 123456]))
    family.case("format_unsigned", partial(text.as_string, width=3), np.uint64([1, 2**64 - 1]))
    family.case("format_bool", text.as_string, [True, False])
    family.case("format_string", partial(text.as_string, width=3), ["a", "long"])
    family.case(
        "parse_float", text.to_number, ["1", " -2.5e1 ", ".5", "5.", "+3", "inf", "-Infinity", "NaN", "1e99", "0x1F"]
    )
    family.case("parse_double", partial(text.to_number, out_type=tf.float64), ["0.1", "1e-300"])
    family.case("parse_int", partial(text.to_number, out_type=tf.int64), ["007", " -9223372036854775808\n"])
    for index, wrong in enumerate(["", "1.5", "2147483648", "1 2"]):
        family.case(f"parse_wrong{index}", partial(text.to_number, out_type=tf.int32), [wrong], error="not a number")
    family.case("parse_wrong_float", text.to_number, ["1,5"], error="not a number")


def pieces(family: Family) -> None:
    for index, (separator, most) in enumerate([("", -1), ("", 1), (",", -1), (",", 2), (",,", -1), ("", 0)]):
        split = partial(lambda s, m, x: raw.StringSplitV2(input=x, sep=s, maxsplit=m), separator, most)
        family.case(f"split{index}", split, LINES)
    for index, (delimiters, skip) in enumerate([(", ", True), (",", False), ("", True)]):
        split = partial(lambda d, s, x: raw.StringSplit(input=x, delimiter=d, skip_empty=s), delimiters, skip)
        family.case(f"split_any{index}", split, LINES)
    family.case("split_ragged", text.split, [["a b", ""], ["c", "d e f"]])
    family.case("join", lambda a, b: text.join([a, "-", b], "/"), LINES, LINES[::-1])
    family.case("add", lambda a, b: a + b, [["a"], ["b"]], ["x", "y", ""])
    grid = np.array(list("abcdefghijkl")).reshape(2, 3, 2)
    for index, (axis, keep) in enumerate([(0, False), (-1, True), ([2, 0], False), (None, False), ([], False)]):
        family.case(f"reduce_join{index}", partial(text.reduce_join, axis=axis, keepdims=keep, separator="+"), grid)
    family.case("segment_join", lambda x, ids: text.unsorted_segment_join(x, ids, 4, "+"), grid[0], [2, 0, 2])
    for unit in ["BYTE", "UTF8_CHAR"]:
        family.case(f"length_{unit}", partial(text.length, unit=unit), LINES)
        family.case(
            f"substr_{unit}", partial(text.substr, unit=unit), ["héllo wörld"] * 5, [0, 2, -3, 11, 4], [2, 99, 2, 1, -1]
        )
        family.case(f"substr_outside_{unit}", partial(text.substr, pos=4, len=1, unit=unit), ["abc"], error="outside")
    options: list[dict[str, Any]] = [
        {"ngram_width": 2},
        {"ngram_width": [1, 3], "separator": "|", "pad_values": ("<", ">")},
        {"ngram_width": 4, "pad_values": "_", "padding_width": 1},
        {"ngram_width": 5, "preserve_short_sequences": True},
    ]
    for index, option in enumerate(options):
        family.case(f"ngrams{index}", partial(lambda o, x: text.ngrams(text.split(x), **o), option), LINES)


def characters(family: Family) -> None:
    for encoding in ["", "utf-8"]:
        family.case(f"lower{encoding}", partial(text.lower, encoding=encoding), LINES)
        family.case(f"upper{encoding}", partial(text.upper, encoding=encoding), LINES)
    family.case("strip", text.strip, LINES)
    broken = ["aé日😀".encode(), b"", b"a\xffb\xe2\x82c\x01"]
    family.case("decode", lambda x: text.unicode_decode_with_offsets(x, "UTF-8"), broken)
    family.case("decode_ignore", lambda x: text.unicode_decode(x, "UTF-8", "ignore"), broken)
    family.case("decode_controls", lambda x: text.unicode_decode(x, "UTF-8", "replace", 63, True), broken)
    family.case("decode_strict", lambda x: text.unicode_decode(x, "UTF-8", "strict"), broken, error="not valid UTF-8")
    family.case("unicode_split", lambda x: text.unicode_split(x, "UTF-8"), LINES)
    points = np.int32([[72, 0x1F600, 0xD800], [0x110000, 233, 0xFFFF]])
    family.case("encode", lambda x: text.unicode_encode(x, "UTF-8"), points)
    family.case("encode_strict", lambda x: text.unicode_encode(x, "UTF-8", "strict"), points, error="not a Unicode")


def patterns(family: Family) -> None:
    subjects = [*LINES, "x1 ٣ [a-b] {2} a&b <t>"]
    rewrites = [
        (r"[!\"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']", ""),
        (r"(\w+) (\w+)", r"\2\\\1"),
        (r"\d|\s+", "_"),
        (r"\b", "|"),
        (r"x*", "-"),
        (r"[[:upper:]&&[]|\pL$", r"<\0>"),
        (r"\Q[a-b]\E|{2|\<", "$1"),
        (r"(?i)hello|[^\W\d]\z", "?"),
    ]
    for index, (pattern, rewrite) in enumerate(rewrites):
        family.case(f"replace{index}", partial(text.regex_replace, pattern=pattern, rewrite=rewrite), subjects)
    family.case("replace_first", lambda x: text.regex_replace(x, tf.constant("l|,"), tf.constant("L"), False), subjects)
    family.case("full_match", lambda x: text.regex_full_match(x, r"o|one|.*本|"), subjects)
    family.case(
        "bad_pattern", lambda x: text.regex_full_match(x, tf.constant("a)(b")), subjects, error="regular expression"
    )


def raw_bytes(family: Family) -> None:
    words = [[b"abcdefgh", b"\x00\x00\x80?\xff\xfe\x01\x00"]]
    for dtype in (tf.uint8, tf.int16, tf.float32, tf.int64):
        family.case(f"raw_{dtype.name}", partial(tf.io.decode_raw, out_type=dtype), words)
    family.case("raw_big_endian", partial(tf.io.decode_raw, out_type=tf.int32, little_endian=False), words)
    family.case("raw_padded", partial(tf.io.decode_raw, out_type=tf.int16, fixed_length=4), ["a", "", "abcdef"])
    family.case("raw_uneven", partial(tf.io.decode_raw, out_type=tf.uint8), ["a", "bc"], error="length")
    family.case("raw_remainder", partial(tf.io.decode_raw, out_type=tf.int16), ["abc"], error="multiple of 2")


def record(family: Family) -> None:
    hashes(family)
    numbers(family)
    pieces(family)
    characters(family)
    patterns(family)
    raw_bytes(family)
