"""Fourier transforms that are too long for a table of sines, or whose length only the feed shows."""

from functools import partial

import numpy as np
import tensorflow as tf

from families.linear_algebra import on_complex
from recorder import Family, loose


def record(family: Family) -> None:
    def signal(*shape: int) -> np.ndarray:
        """Its transform has values near 1, so that one tolerance fits all lengths."""
        return np.asarray(family.floats(*shape) / np.float32(np.sqrt(max(shape[-1], 1))))

    def spectrum(length: int, x: tf.Tensor) -> list[tf.Tensor]:
        bins = tf.signal.rfft(x, [length])
        return [tf.math.real(bins), tf.math.imag(bins)]

    for name, length in {"power_of_two": 1024, "prime": 521}.items():
        family.case(f"from_real_{name}", partial(spectrum, length), signal(2, length))
        to_real = partial(on_complex, partial(tf.signal.irfft, fft_length=[length]))
        family.case(f"to_real_{name}", to_real, family.floats(1, length // 2 + 1), family.floats(1, length // 2 + 1))
    family.case("no_rows", partial(spectrum, 600), signal(0, 600))
    for name in ["fft", "ifft", "fft2d"]:
        transform = partial(on_complex, getattr(tf.signal, name))
        family.case(f"{name}_loose", transform, loose(signal(2, 3, 7)), loose(signal(2, 3, 7)))
    forward = partial(on_complex, tf.signal.fft)
    family.case("one_point", forward, loose(signal(1)), loose(signal(1)))
    family.case("no_points", forward, loose(signal(2, 0)), loose(signal(2, 0)))
    family.case("doubles", forward, loose(np.float64(signal(12))), loose(np.float64(signal(12))))
