"""How every benchmark takes a time, and prints its table."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

BUILT = Path(os.environ.get("TFPORT_BUILT", Path(__file__).resolve().parents[2] / "target/release"))
WARM_UP_RUNS = 5
LEAST_RUNS = 20


def median_ms(call: Callable[[], object], seconds: float = 1.0) -> float:
    """As `tfport bench` takes it."""
    for _ in range(WARM_UP_RUNS):
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < LEAST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def tfport(*arguments: object) -> str:
    return subprocess.run(
        [BUILT / "tfport", *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def tfport_bench(*arguments: object) -> Any:
    return json.loads(tfport("bench", "--json", *arguments))


def assert_same(got: Any, wanted: dict[str, Any]) -> None:
    """Nothing is timed that does not give TensorFlow's answers."""
    for name, tensor in wanted.items():
        expected = np.asarray(tensor)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got[name], expected, 1e-3, 2e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(
                got[name], expected.astype("S") if expected.dtype == object else expected, name
            )


def print_table(heading: list[str], rows: Iterable[list[str | float | None]]) -> None:
    """In Markdown, a row at a time. `None` is a dash."""

    def cell(value: str | float | None) -> str:
        if isinstance(value, str):
            return value
        return "\N{EN DASH}" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    print("|", " | ".join(heading), "|")
    print("| --- |" + " --: |" * (len(heading) - 1))
    for row in rows:
        print("|", " | ".join(map(cell, row)), "|", flush=True)
