"""Earlier versions of StableHLO and of XlaCallModule, and the ops that only other writers use."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from from_jax import exported, written
from recorder import Family, fixed

# With these, each version of MLIR's bytecode and of each op's attributes is met.
VERSIONS = [("0.9.0", 5), ("0.10.0", 6), ("0.12.0", 7), ("0.14.0", 8), ("0.15.0", 9), ("1.1.0", 9), ("1.10.0", 10)]
MATRIX = "tensor<2x3xf32>"
SCALAR = "tensor<f32>"
BODIES = {
    "broadcast": f"""
        %a = stablehlo.broadcast %x, sizes = [2] : ({MATRIX}) -> tensor<2x2x3xf32>
        %b = stablehlo.slice %a [1:2, 0:2, 0:3] : (tensor<2x2x3xf32>) -> tensor<1x2x3xf32>
        %y = stablehlo.reshape %b : (tensor<1x2x3xf32>) -> {MATRIX}""",
    "dot": f"""
        %w = stablehlo.iota dim = 0 : tensor<3x3xf32>
        %y = stablehlo.dot %x, %w : ({MATRIX}, tensor<3x3xf32>) -> {MATRIX}""",
    "tuple": f"""
        %a = stablehlo.logistic %x : {MATRIX}
        %t = stablehlo.tuple %x, %a : tuple<{MATRIX}, {MATRIX}>
        %y = stablehlo.get_tuple_element %t[1] : (tuple<{MATRIX}, {MATRIX}>) -> {MATRIX}""",
    "token": f"""
        %t = stablehlo.create_token : !stablehlo.token
        %u = stablehlo.after_all %t : !stablehlo.token
        %y = stablehlo.negate %x : {MATRIX}""",
    "if": f"""
        %zero = stablehlo.constant dense<0.0> : {SCALAR}
        %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0, 1]
            : ({MATRIX}, {SCALAR}) -> {SCALAR}
        %p = stablehlo.compare GT, %sum, %zero : ({SCALAR}, {SCALAR}) -> tensor<i1>
        %y = "stablehlo.if"(%p) ({{ stablehlo.return %x : {MATRIX} }}, {{
            %n = stablehlo.negate %x : {MATRIX}
            stablehlo.return %n : {MATRIX} }}) : (tensor<i1>) -> {MATRIX}""",
    "map": f"""
        %y = "stablehlo.map"(%x, %x) ({{ ^bb0(%a: {SCALAR}, %b: {SCALAR}):
            %c = stablehlo.multiply %a, %b : {SCALAR}
            stablehlo.return %c : {SCALAR} }}) {{dimensions = array<i64: 0, 1>}} : ({MATRIX}, {MATRIX}) -> {MATRIX}""",
    "batch_norm": f"""
        %v = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
        %y = "stablehlo.batch_norm_inference"(%x, %v, %v, %v, %v) {{epsilon = 0.5 : f32, feature_index = 0 : i64}}
            : ({MATRIX}, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> {MATRIX}""",
    "negative_power": f"""
        %a = stablehlo.constant dense<[[1, -1, -1], [2, 0, 3]]> : tensor<2x3xi32>
        %b = stablehlo.constant dense<[[-2, -3, -2], [-1, -1, 2]]> : tensor<2x3xi32>
        %p = stablehlo.power %a, %b : tensor<2x3xi32>
        %f = stablehlo.convert %p : (tensor<2x3xi32>) -> {MATRIX}
        %y = stablehlo.add %f, %x : {MATRIX}""",
}


def record(family: Family) -> None:
    table, weights = jnp.asarray(family.floats(5, 3)), jnp.asarray(family.floats(3, 3))

    def ranker(ids: Any, x: Any) -> Any:
        state = jax.lax.fori_loop(0, 2, lambda _, state: jnp.tanh(state @ weights), table[ids] + x)
        return jax.nn.softmax(state) + jnp.zeros(3).at[ids].add(1.0)

    x = family.floats(2, 3)
    for target, version in VERSIONS:
        family.case(f"version_{target.replace('.', '_')}", exported(ranker, target, version), np.int32([4, 1]), x)
    negate = f"func.func @main(%x: {MATRIX}) -> {MATRIX} {{ %y = stablehlo.negate %x : {MATRIX} return %y : {MATRIX} }}"
    sharded = written(negate, [tf.TensorSpec([2, 3])])
    family.case("sharded", lambda x: sharded(xla.sharding(x)), x)
    family.case("other_batch", sharded, x[:1], error="must be float32[2, 3]")
    for name, body in BODIES.items():
        text = f"func.func @main(%x: {MATRIX}) -> {MATRIX} {{ {body}\n return %y : {MATRIX} }}"
        family.case(name, written(text, [tf.TensorSpec([2, 3])]), fixed(x))
