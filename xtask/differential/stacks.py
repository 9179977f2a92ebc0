"""Random stacks of layers, which tfport reads from a Keras file. Their reference is the Keras that saved it."""

import base64
import re
import tempfile
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from random import Random
from typing import Any

import keras as keras3
import numpy as np
import tensorflow as tf
import tf_keras as keras2

from program import UNBUILDABLE, Feed, Input, Program, Scope, Step
from recorder import decode, encode

FAMILY = "keras"
KERAS = {"L2": keras2, "L3": keras3}
INPUTS = [
    Input("x0", "int32", [None, 4]),
    Input("x0", "int32", [None, None]),
    Input("x0", "string", [None, 3]),
    Input("x0", "float32", [None, 4]),
    Input("x0", "float32", [None, 3, 2]),
    Input("x0", "float32", [None, None, 2]),
    Input("x0", "float32", [None, 4, 5, 2]),
]
# Sums are taken in other orders, so an element is only as exact as the largest are.
SLACK = 1e-4


def is_stack(program: Program) -> bool:
    return program.steps[0].code.startswith(tuple(KERAS))


def _kind(x: Any) -> str:
    dtype = tf.as_dtype(x.dtype)
    if dtype.is_floating:
        return {2: "row", 3: "steps", 4: "image"}[len(x.shape)]
    return "words" if dtype == tf.string else "ids"


def _templates(kind: str) -> list[str]:
    lines = (Path(__file__).parent / "rules" / f"{FAMILY}.txt").read_text(encoding="utf-8").splitlines()
    rows = [line.split(": ", 1) for line in lines if not line.startswith("#")]
    return [code for kinds, code in rows if kind in kinds.split()]


def _start(declared: Input, version: str) -> Scope:
    keras = KERAS[version]
    keras.backend.clear_session()
    return {version: keras.layers, "x0": keras.Input(tuple(declared.shape[1:]), dtype=declared.dtype, name="x0")}


def generate(seed: int, feeds: int) -> Program:
    random = Random(seed)
    version = random.choice(list(KERAS))
    declared = random.choice(INPUTS)
    depth = random.randint(2, 6)
    scope = _start(declared, version)
    names = ["x0"]
    steps: list[Step] = []
    while len(steps) < depth:
        last = scope[names[-1]]
        alike = [
            name for name in names if (tuple(scope[name].shape), scope[name].dtype) == (tuple(last.shape), last.dtype)
        ]
        words = {"L": version, "x": names[-1], "y": random.choice(alike)}
        code = re.sub(
            r"{(.*?)}", lambda choice: random.choice(choice[1].split("|")), random.choice(_templates(_kind(last)))
        )
        code = "".join(words.get(word, word) for word in re.split(r"(\w+)", code))
        name = f"v{len(names)}"
        try:
            scope[name] = eval(code, dict(scope))
        except UNBUILDABLE:
            continue
        if steps or code.startswith(version):
            names.append(name)
            steps.append(Step([name], code, "absolute"))
    return Program([declared], steps, names[-1:], [_feed(random, declared) for _ in range(feeds)])


def _feed(random: Random, declared: Input) -> Feed:
    """With padding to mask, and now and then an id that is out of range."""
    shape = [size or random.randint(1, 4) for size in declared.shape]
    numbers = np.random.default_rng(random.getrandbits(32))
    if declared.dtype == "string":
        value = numbers.choice(np.array([b"", b"a", b"b", "é".encode(), b"other"], object), shape)
    elif declared.dtype == "int32":
        value = numbers.choice([0, 0, 1, 2, 3, 4, 5, 6] + random.choice([[], [], [], [-1], [7]]), shape).astype("int32")
    else:
        value = (numbers.standard_normal(shape) * (numbers.random([*shape[:-1], 1]) < 0.8)).astype("float32")
    return [encode(declared.name, tf.as_dtype(declared.dtype), value)]


def _model(program: Program) -> Any:
    version = program.steps[0].code[:2]
    scope = _start(program.inputs[0], version)
    for step in program.steps:
        scope[step.names[0]] = eval(step.code, dict(scope))
    model = KERAS[version].Model({"x0": scope["x0"]}, {"out0": scope[program.outputs[0]]})
    numbers = np.random.default_rng(0)
    for weight in model.weights:
        values = numbers.uniform(-1, 1, tuple(weight.shape))
        weight.assign(abs(values) + 0.1 if "variance" in weight.name else values)
    return model


def _run(model: Any, feed: Feed) -> dict[str, Any]:
    try:
        result = model({"x0": tf.constant(decode(feed[0]))}, training=False)["out0"]
    except UNBUILDABLE as error:
        return {"rejected": " ".join(str(error).split())[:200]}
    return {"values": [encode("out0", result.dtype, result.numpy())]}


def answer(program: Program) -> dict[str, Any]:
    """The `Case` of case.rs, with the Keras file for a graph."""
    model = _model(program)
    codes = " ".join(step.code for step in program.steps)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.h5" if zlib.crc32(codes.encode()) % 3 == 0 else "model.keras")
        model.save(path)
        content = path.read_bytes()
    return {
        "program": asdict(program),
        "graph": base64.b64encode(content).decode(),
        "ops": sorted(set(re.findall(r"L[23]\.\w+", codes))),
        "outputs": ["out0"],
        "answers": [_run(model, feed) for feed in program.feeds],
    }


def slack(program: Program) -> list[list[float]]:
    outputs = [decode(output) for output in _run(_model(program), program.feeds[0]).get("values", [])]
    return [[SLACK * float(abs(value[np.isfinite(value)]).max(initial=1))] * value.size for value in outputs]


def smaller(program: Program) -> list[Program]:
    """The lower parts of the stack."""
    counts = range(1, len(program.steps))
    return [replace(program, steps=program.steps[:count], outputs=program.steps[count - 1].names) for count in counts]
