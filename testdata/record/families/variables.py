"""Variables of both generations, written and read within one run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from recorder import Family, call, fixed

raw = tf.raw_ops
ROWS, CELLS = [2, 0, 2], [[2, 1], [0, 0], [2, 1]]


def resource(change: Callable[..., Any], x: Any, *operands: Any) -> Any:
    """What `change` gives, and the variable after it."""
    handle = raw.VarHandleOp(dtype=x.dtype, shape=x.shape, shared_name=x.op.name)
    with tf.control_dependencies([raw.AssignVariableOp(resource=handle, value=x)]):
        result = change(handle, *operands)
    if tf.is_tensor(result):
        return result
    with tf.control_dependencies([result]):
        return raw.ReadVariableOp(resource=handle, dtype=x.dtype)


def reference(change: Callable[..., Any], x: Any, *operands: Any) -> Any:
    variable = raw.VariableV2(shape=x.shape, dtype=x.dtype)
    return change(raw.Assign(ref=variable, value=x), *operands)


def record(family: Family) -> None:
    x = fixed(family.floats(3, 2))
    for kind, prefix, suffix in [(resource, "Resource", "VariableOp"), (reference, "", "")]:
        for name in ["Add", "Sub"]:
            family.case(op := f"Assign{name}{suffix}", partial(kind, partial(call, op)), x, family.floats(3, 2))
        for name in ["Update", "Add", "Sub", "Mul", "Min", "Max"]:
            family.case(op := f"{prefix}Scatter{name}", partial(kind, partial(call, op)), x, ROWS, family.floats(3, 2))
            if name != "Mul":
                family.case(
                    op := f"{prefix}ScatterNd{name}", partial(kind, partial(call, op)), x, CELLS, family.floats(3)
                )
    family.case("gather", partial(resource, partial(call, "ResourceGather", dtype=tf.float32)), x, ROWS)
    family.case("gather_cells", partial(resource, partial(call, "ResourceGatherNd", dtype=tf.float32)), x, CELLS)
    for op in ["VariableShape", "VarIsInitializedOp"]:
        family.case(op, partial(resource, partial(call, op)), x)
    family.case("IsVariableInitialized", partial(reference, partial(call, "IsVariableInitialized")), x)
