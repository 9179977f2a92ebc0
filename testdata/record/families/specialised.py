"""Scatters, simulated quantisation, TensorFlow's own recurrent cells, CTC decoding and random draws."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

from recorder import Family, fixed, loose

raw = tf.raw_ops


def scatters(family: Family) -> None:
    x, cells = family.floats(4, 3, 2), [[[3, 0], [1, 2]], [[3, 0], [0, 1]]]
    for name in ["add", "sub", "min", "max", "update"]:
        scatter = getattr(tf, f"tensor_scatter_nd_{name}")
        family.case(f"{name}_cells", scatter, x, cells, family.floats(2, 2, 2))
        family.case(
            f"{name}_rows",
            scatter,
            np.int32(x * 10),
            np.int32([[2], [0], [2]]),
            family.ints(9, 3, 3, 2, dtype=np.int32),
        )
    family.case("update_strings", tf.tensor_scatter_nd_update, [["a", "b"], ["c", "d"]], [[1]], [["x", "y"]])
    family.case("update_loose", tf.tensor_scatter_nd_update, loose(x), loose([[3, 0], [1, 2]]), loose(x[0, :2]))
    family.case("scatter_nd", tf.scatter_nd, cells, family.floats(2, 2), fixed([4, 3]))
    family.case("scatter_nd_nothing", lambda i, u: tf.scatter_nd(i, u, [3]), family.ints(1, 0, 1), family.floats(0))
    family.case(
        "scatter_nd_ignoring", lambda i, u: tf.scatter_nd(i, u, [3], "IGNORE"), [[-1], [1], [3]], family.floats(3)
    )
    for name, index in {"negative": [1, -1], "past_row": [0, 3]}.items():
        family.case(f"scatter_nd_{name}", lambda i, u: tf.scatter_nd(i, u, [4, 3]), [index], [1.0], error=str(index[1]))


def quantisation(family: Family) -> None:
    q, x = tf.quantization, family.floats(4, 3) * np.float32(3.1)
    for name, (low, high) in {"across": (-2.3, 4.1), "positive": (0.5, 3.0), "negative": (-5.0, -1.0)}.items():
        family.case(f"fake_args_{name}", partial(q.fake_quant_with_min_max_args, min=low, max=high, num_bits=4), x)
        family.case(f"fake_vars_{name}", partial(q.fake_quant_with_min_max_vars, narrow_range=True), x, low, high)
    family.case("fake_vars_no_range", q.fake_quant_with_min_max_vars, x, 0.0, 0.0)
    lows, highs = np.float32([-1, 0, -3]), np.float32([2, 5, 1])
    family.case("fake_per_channel", q.fake_quant_with_min_max_vars_per_channel, x, lows, highs)
    for signed, given in product([False, True], repeat=2):
        rounding = "HALF_UP" if signed else "HALF_TO_EVEN"
        trip = partial(q.quantize_and_dequantize_v2, signed_input=signed, range_given=given, round_mode=rounding)
        family.case(f"round_trip_{signed}_{given}", partial(trip, input_min=-4.0, input_max=2.5, num_bits=5), x)
        if not given:
            family.case(f"round_trip_{signed}_axis", partial(trip, axis=0, narrow_range=True), x.T, lows, highs)
    family.case(
        "round_trip_v3",
        lambda x, n: raw.QuantizeAndDequantizeV3(input=x, input_min=-1.0, input_max=2.0, num_bits=n),
        x,
        np.int32(3),
    )


def quantised_weights(family: Family) -> None:
    def read(x: Any, low: Any, high: Any, dtype: Any, **options: Any) -> Any:
        return raw.Dequantize(input=tf.bitcast(x, dtype), min_range=low, max_range=high, **options)

    for dtype, mode in product([tf.quint8, tf.qint8, tf.qint16], ["MIN_COMBINED", "MIN_FIRST", "SCALED"]):
        x = np.array([[0, 1, 127], [-128, -1, 77]]).astype(dtype.name[1:])
        family.case(f"{dtype.name}_{mode}", partial(read, dtype=dtype, mode=mode), x, -2.3, 1.7)
    by_channel = partial(read, dtype=tf.qint8, mode="SCALED", narrow_range=True, axis=0)
    family.case("dequantize_channels", by_channel, fixed(np.int8([[1, -127], [5, 99]])), [-3.0, -1.0], [1.0, 2.0])


def cells(family: Family) -> None:
    x, cell, h = family.floats(3, 2, 2), family.floats(2, 3), family.floats(2, 3)
    weights = {"w": family.floats(5, 12), "b": family.floats(12)} | {
        name: family.floats(3) for name in ["wci", "wcf", "wco"]
    }
    for name, options in {"plain": {}, "peepholes": {"use_peephole": True, "cell_clip": 0.5}}.items():

        def lstms(x: Any, cell: Any, h: Any, length: Any, options: dict[str, Any] = weights | options) -> Any:
            state = {"cs_prev": cell, "h_prev": h} | options
            blocks = [op(seq_len_max=length, x=x, **state) for op in (raw.BlockLSTM, raw.BlockLSTMV2)]
            return raw.LSTMBlockCell(x=x[0], **state), [(block.cs, block.h) for block in blocks]

        family.case(f"lstm_{name}", lstms, x, cell, h, 2)
    gru = {"w_ru": family.floats(5, 6), "w_c": family.floats(5, 3), "b_ru": family.floats(6), "b_c": family.floats(3)}
    family.case("gru", lambda x, h: raw.GRUBlockCell(x=x, h_prev=h, **gru), x[0], h)
    scores, lengths = family.floats(7, 3, 3), np.int32([7, 0, 4])
    family.case("ctc", lambda x, n: raw.CTCGreedyDecoder(inputs=x, sequence_length=n), scores, lengths)
    family.case("ctc_merged", partial(tf.nn.ctc_greedy_decoder, blank_index=0), scores, lengths)


def draws(family: Family) -> None:
    """What any draw must satisfy."""
    family.case("shuffle", lambda x: tf.sort(tf.random.shuffle(x)), family.floats(9))
    family.case("uniform_int", lambda n: tf.sort(tf.unique(tf.random.uniform([n], -2, 2, tf.int32)).y), 400)
    family.case("multinomial", lambda x: tf.random.categorical(x, 3), [[-np.inf, 0.0, -np.inf], [-900.0, -900.0, 7.0]])


def record(family: Family) -> None:
    for part in (scatters, quantisation, quantised_weights, cells, draws):
        part(family)
