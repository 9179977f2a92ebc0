"""Ops that pass values and references on or only order others, and forms that Python's wrappers never choose."""

from typing import Any

import tensorflow as tf

from recorder import Family, call, fixed


def after(effect: Any, x: Any) -> Any:
    with tf.control_dependencies([effect]):
        return -x


def reference(x: Any) -> Any:
    return call("Assign", call("Variable", x.shape, x.dtype), x)


def reference_branches(x: Any, flag: Any) -> Any:
    otherwise, then = call("RefSwitch", call("RefIdentity", reference(x)), flag)
    return call("Merge", [-otherwise, then * then]).output, call("RefMerge", [otherwise, then]).output * 2


def reference_loop(x: Any, count: Any) -> Any:
    """TensorFlow 1 carries a reference through a loop with the Ref forms of its ops."""
    frame = tf.compat.v1.get_default_graph().unique_name("frame")
    limit = call("Enter", count, frame, is_constant=True)
    start = call("Enter", tf.zeros_like(count), frame)
    entered = call("RefEnter", reference(x), frame)
    index = call("Merge", [start, start]).output
    carried = call("RefMerge", [entered, entered]).output
    goes_on = call("LoopCond", index < limit)
    last, current = call("Switch", index, goes_on)
    leaving, staying = call("RefSwitch", carried, goes_on)
    with tf.control_dependencies([call("Identity", current)]):
        one = tf.constant(1, count.dtype)
    index.op._update_input(1, call("NextIteration", current + one))
    carried.op._update_input(1, call("RefNextIteration", staying))
    return call("RefExit", leaving) * tf.cast(call("Exit", last), x.dtype)


def stateful_case(x: Any, index: Any) -> Any:
    def checked() -> Any:
        return after(tf.Assert(tf.size(x) > 0, ["empty"]), x)

    return tf.switch_case(index, [lambda: x * 2, checked])


def uncopied(x: Any) -> Any:
    handle = call("VarHandleOp", x.dtype, x.shape, shared_name=x.op.name)
    with tf.control_dependencies([call("AssignVariableOp", handle, x)]):
        disabled = call("DisableCopyOnRead", handle)
    with tf.control_dependencies([disabled]):
        return call("ReadVariableOp", handle, x.dtype)


def closed_array(x: Any) -> Any:
    handle, flow = call("TensorArrayV3", 1, x.dtype)
    item = call("TensorArrayReadV3", handle, 0, call("TensorArrayWriteV3", handle, 0, x, flow), x.dtype)
    with tf.control_dependencies([item]):
        return after(call("TensorArrayCloseV3", handle), item)


def host_constant(x: Any) -> Any:
    value = tf.compat.v1.AttrValue(tensor=tf.make_tensor_proto([2.0, -3.0]))
    attributes = {"value": value, "dtype": tf.compat.v1.AttrValue(type=x.dtype.as_datatype_enum)}
    return x * x.graph.create_op("HostConst", [], [x.dtype], attrs=attributes).outputs[0]


def add_to_entries(values: Any, dense: Any) -> Any:
    return call("SparseDenseCwiseAdd", [[0, 1], [2, 0], [2, 1]], values, [3, 2], dense)


def record(family: Family) -> None:
    x = family.floats(3, 2)
    family.case("accumulate", lambda x, y: call("AccumulateNV2", [x, y, x], x.shape), fixed(x), fixed(x[::-1]))
    family.case("add_to_entries", add_to_entries, fixed(family.floats(3)), fixed(family.floats(2)))
    family.case("closed_array", closed_array, x)
    family.case("control_trigger", lambda x: after(call("ControlTrigger"), x), x)
    family.case("host_constant", host_constant, x)
    family.case("pattern_operand", lambda x: call("RegexFullMatch", x, "a.*[0-9]"), ["a1", "ab", "ba1", "aé7"])
    family.case("print", lambda x: after(call("PrintV2", "printed"), call("Print", x, [x], first_n=0)), x)
    family.case("reference_loop", reference_loop, fixed(x), 3)
    family.case("uncopied", uncopied, fixed(x))
    for choice in (0, 1):
        family.case(f"reference_branches_{choice}", reference_branches, fixed(x), bool(choice))
        family.case(f"stateful_case_{choice}", lambda x, at: stateful_case(x, tf.cast(at, tf.int32)), x, choice)
