"""Ops that TensorFlow only runs in a graph of an early version."""

from typing import Any

import numpy as np

from recorder import Family, Feed, call, fixed


def record(family: Family) -> None:
    family.backdate(6)
    mean, offset, scale = family.floats(3, 2)
    variance = np.float32([0.5, 2.0])
    kernel = family.floats(2, 2, 2, 1, 2)

    def normalise(x: Any) -> Any:
        statistics = (x, mean, variance, offset, scale, 1e-3)
        return [call("BatchNormWithGlobalNormalization", *statistics, is_scaled) for is_scaled in (False, True)]

    def spread(like: Any, x: Any) -> Any:
        return call("Conv3DBackpropInput", like, kernel, x, [1, 1, 1, 1, 1], "VALID")

    def quantise(x: Any) -> Any:
        within = {"range_given": True, "input_min": -1.0, "input_max": 1.0}
        return call("QuantizeAndDequantize", x), call("QuantizeAndDequantize", x, num_bits=4, **within)

    family.case("batch_norm", normalise, family.floats(2, 2, 3, 2))
    family.case("conv3d_transpose", spread, fixed(family.floats(2, 3, 3, 3, 1)), fixed(family.floats(2, 2, 2, 2, 2)))
    family.case("placeholder", lambda x: -x, Feed(family.floats(3, 2), [None, 2], "PlaceholderV2"))
    family.case("quantise", quantise, family.floats(3, 4))
    scores = [[1.0, 3.0, 3.0, 2.0], [0.0, -1.0, 5.0, 0.0]]
    family.case("top_k", lambda x: call("TopK", x, 2), scores, successor=lambda x: call("TopKV2", x, 2))
