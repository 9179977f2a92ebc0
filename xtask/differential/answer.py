"""What TensorFlow makes of a program, in a session with default settings."""

import base64
from dataclasses import asdict
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import error_interpolation

from program import Feed, Program
from recorder import decode, encode_all

PLUMBING = {"Const", "Identity", "Placeholder", "NoOp"}
# A session adds to each error the Python lines that made the node. That is slow, and may itself fail for a step.
error_interpolation.interpolate_graph = lambda message, _graph: message


def session() -> Any:
    """Threads change no answer, and cost more than they save on tensors this small."""
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)
    return tf.compat.v1.Session(config=config)


def feed_dict(feed: Feed) -> dict[str, Any]:
    return {f"{value['name']}:0": decode(value) for value in feed}


def answer(program: Program) -> dict[str, Any]:
    """The `Case` of case.rs."""
    with tf.Graph().as_default() as graph:
        results = program.build(*(declared.placeholder() for declared in program.inputs))
        outputs = [tf.identity(result, f"out{index}") for index, result in enumerate(results)]
        with session() as running:
            answers = [_run(running, outputs, feed) for feed in program.feeds]
    definition = graph.as_graph_def()
    definition.ClearField("debug_info")
    return {
        "program": asdict(program),
        "graph": base64.b64encode(definition.SerializeToString(deterministic=True)).decode(),
        "ops": sorted({node.op for node in definition.node} - PLUMBING),
        "outputs": [output.op.name for output in outputs],
        "answers": answers,
    }


def _run(running: Any, outputs: list[Any], feed: Feed) -> dict[str, Any]:
    try:
        values = running.run(outputs, feed_dict(feed))
    except tf.errors.OpError as error:
        # TensorFlow has no kernel for these types, or the machine is too small. Neither is about the feed.
        is_unable = isinstance(error, tf.errors.ResourceExhaustedError | tf.errors.NotFoundError)
        is_unable |= "No OpKernel" in error.message
        return {"unable" if is_unable else "rejected": " ".join(error.message.split())[:200]}
    except UnicodeDecodeError:
        return {"rejected": "with a message that is not UTF-8"}
    if sum(getattr(value, "size", 1) for value in values) > 20_000:
        return {"unable": "the answer is too large to compare"}
    return {"values": encode_all(outputs, values)}
