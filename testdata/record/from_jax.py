"""JAX functions, and StableHLO as text, as functions of TensorFlow's tensors."""

from collections.abc import Callable
from typing import Any

import jax
import tensorflow as tf
from jax._src.interpreters import mlir
from jax.experimental import jax2tf
from jaxlib.mlir.dialects import stablehlo
from tensorflow.compiler.tf2xla.python import xla

# Otherwise each op carries the path of the file that made it.
jax.config.update("jax_traceback_in_locations_limit", 0)


def converted(function: Callable[..., Any], *shapes: str, **options: Any) -> Callable[..., Any]:
    """`function` as one XlaCallModule. Without `shapes`, the open sizes on each axis are taken to be equal."""

    def spelt(x: Any) -> str:
        return ", ".join(f"n{axis}" if size is None else "_" for axis, size in enumerate(x.shape))

    def call(*operands: Any) -> Any:
        tensors = [tf.convert_to_tensor(operand) for operand in operands]
        with jax.enable_x64(any(x.dtype.size == 8 for x in tensors)):
            stated = list(shapes) or [spelt(x) for x in tensors]
            return jax2tf.convert(function, polymorphic_shapes=stated, with_gradient=False, **options)(*tensors)

    return call


def expression(code: str) -> Callable[..., Any]:
    """`code`, over the operands p, q and r, as one XlaCallModule."""

    def function(*operands: Any) -> Any:
        names = {"jnp": jax.numpy, "lax": jax.lax, "nn": jax.nn}
        try:
            return eval(code, names | dict(zip("pqr", operands, strict=False)))
        except jax.errors.InconclusiveDimensionOperation as error:
            raise ValueError("JAX cannot trace this with open sizes") from error

    return converted(function)


def exported(function: Callable[..., Any], target: str, version: int) -> Callable[..., Any]:
    """`function`, of one result, as an earlier StableHLO and an earlier XlaCallModule would hold it."""

    def call(*operands: Any) -> Any:
        (batch,) = jax.export.symbolic_shape("b")
        types = [jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype.as_numpy_dtype) for x in operands]
        module = jax.export.export(jax.jit(function))(*types)
        (result,) = module.out_avals
        shape = [size if isinstance(size, int) else None for size in result.shape]
        return written(module.mlir_module(), [tf.TensorSpec(shape, result.dtype)], target, version)(*operands)

    return call


def written(text: str, results: list[Any], target: str = "1.0.0", version: int = 9) -> Callable[..., Any]:
    """A module in StableHLO's own words, for the ops that today's JAX does not write."""
    with mlir.make_ir_context():
        module = stablehlo.serialize_portable_artifact(mlir.ir.Module.parse(text), target)
    types = {"Tout": [result.dtype for result in results], "Sout": [result.shape for result in results]}
    return lambda *operands: xla.call_module(operands, version=version, module=module, platforms=["CPU"], **types)
