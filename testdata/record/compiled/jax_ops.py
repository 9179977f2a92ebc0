"""Each op of StableHLO that JAX writes, with an open batch unless a case fixes its sizes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from from_jax import converted
from recorder import Family, Feed, fixed, loose

NAN, INF = np.nan, np.inf
EDGES = np.float32([[0.0, -0.0, 0.5, -0.5, 1.5, -2.5], [NAN, INF, -INF, 3e9, -3e9, 0.49999997]])
TIES = np.float32([[1, 3, 3, -2, 1], [0.0, -0.0, -1, 0.0, -1], [2, NAN, INF, NAN, -INF]])
LEAST, MOST = np.iinfo(np.int32).min, np.iinfo(np.int32).max
IDS = np.int32([0, 4, -1, 5, -6, MOST, LEAST])
Case = Callable[..., None]


def each(*functions: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: [function(*operands) for function in functions]


def record(family: Family) -> None:
    def case(name: str, function: Any, *feeds: Any, shapes: tuple[str, ...] = (), **options: Any) -> None:
        family.case(name, converted(function, *shapes), *feeds, **options)

    for group in (elementwise, layout, indexing, reductions, windows, ordering, control_flow, layers, sizes):
        group(family, case)


def elementwise(family: Family, case: Case) -> None:
    x, y = family.floats(2, 3), family.floats(2, 3)
    case("arithmetic", each(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.atan2), x, y)
    case("powers", lambda x, y: [abs(x) ** y, x**3, x**-2, jnp.square(x), jnp.cbrt(x), lax.rsqrt(abs(x))], x, y)
    case("exponentials", each(jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sqrt, jnp.tanh, lax.logistic), abs(x))
    case("angles", each(jnp.sin, jnp.cos, jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctan), x / 4)
    case("hyperbolic", each(jnp.sinh, jnp.cosh, jnp.arcsinh, jnp.arctanh, lambda x: jnp.arccosh(x + 2)), x / 4)
    case("special", each(lax.erf, lax.erfc, lax.erf_inv, special.gammaln, special.digamma), x / 4, tolerance=1e-4)
    case("rounding", each(jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sign, jnp.abs, jnp.negative), EDGES)
    case("classes", each(jnp.isfinite, jnp.isnan, jnp.isinf, jnp.signbit), EDGES)
    case("comparisons", each(lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge), EDGES, EDGES[:, ::-1])
    case("clamp", lambda x, y: [lax.clamp(-0.5, x, 0.5), lax.clamp(y, x, y + 1), jnp.where(x > y, x, 2.0)], x, y)
    case("saturating_casts", lambda x: [x.astype(to) for to in ("int32", "int8", "uint8", "uint32", "bool")], EDGES)
    case("wide_casts", lambda x: [x.astype("int64"), x.astype("float32")], np.float64([1e30, -1e30, NAN, -7.9]))
    case("narrow_floats", lambda x: [x.astype("bfloat16"), x.astype("float16"), lax.reduce_precision(x, 5, 10)], x)
    case("bitcasts", lambda x: [lax.bitcast_convert_type(x, to) for to in ("int32", "uint8")], fixed(x))
    a, b = np.int32([7, -7, 7, 0, LEAST, 5, -9]), np.int32([2, 2, 0, 0, -1, -3, -2])
    case("integer_division", each(lax.div, lax.rem, jnp.floor_divide, jnp.mod), a, b)
    case("unsigned_division", each(lax.div, lax.rem), a.astype(np.uint32), b.astype(np.uint32))
    case("buckets", lambda a: [a % 5, a // 3], a[:4])
    case("integer_power", lambda a, b: jnp.power(a, b), np.int32([2, -3, 0, 1]), np.int32([5, 3, 0, 9]))
    shifts = (lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical)
    case("shifts", each(*shifts), a, np.int32([1, 1, 32, 0, 31, -1, 40]))
    case("bits", lambda a, b: [a & b, a | b, a ^ b, ~a, lax.population_count(a), lax.clz(a)], a, b)
    p, q = np.array([True, True, False, False]), np.array([True, False, True, False])
    case("booleans", each(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.max, lax.min, lax.lt, lax.ge), p, q)
    mask = np.array([True, False, False, True, True, False, True, False, True, True, False])
    case("boolean_constants", lambda x: jnp.where(mask, x, 0) + jnp.where(mask[:3], 1, 2).sum(), family.floats(2, 11))
    case("random_bits", lambda x: x + jax.random.uniform(jax.random.key(1), x.shape), fixed(x))


def layout(family: Family, case: Case) -> None:
    x = family.floats(2, 3, 4)
    case("reshape", lambda x: [x.reshape(x.shape[0], -1), x.reshape(-1, 2, 6), x[:, None], x.swapaxes(1, 2)], x)
    case("reshape_across", lambda x: [x.reshape(-1), x.T, x.reshape(-1, 4)], x)
    case("broadcast", lambda x: [jnp.tile(x, (1, 2, 1)), x.repeat(2, 2), jnp.ones_like(x), x[:, :1] * x[..., :1]], x)
    case("broadcast_rows", lambda x: lax.broadcast_in_dim(x[:, 0], (x.shape[0], 2, 4, 3), (0, 2)), x)
    case("slice", lambda x: [x[:, 1:], x[:, ::2, 1:4:2], x[:, -1], x[..., ::-1], *jnp.split(x, 2, 2)], x)
    case("slice_batch", lambda x: [x[-1], x[:1], x[::-1], jnp.roll(x, 1, 0)], x)
    case("concatenate", lambda x: [jnp.concatenate([x, x[:, :1], jnp.ones_like(x)], 1), jnp.stack([x, -x], -1)], x)
    case("pad", lambda x: [jnp.pad(x, ((0, 0), (1, 2), (0, 1)), mode) for mode in ("constant", "edge", "reflect")], x)
    case("pad_between", lambda x: lax.pad(x, 9.0, [(0, 0, 0), (-1, 2, 1), (1, -2, 2)]), x)
    case("pad_by_batch", lambda x: lax.pad(x, 9.0, [(x.shape[0], 1, 1), (0, 0, 0), (0, -1, 0)]), x)
    case("iota", lambda x: [x + jnp.arange(4), jnp.tril(x), lax.broadcasted_iota(np.int32, x.shape, 0)], x)
    case("one_hot", lambda ids: jax.nn.one_hot(ids, 5), IDS)
    case("fixed_layout", lambda x: [x[1:, ::2].T, jnp.broadcast_to(x[0], (2, 3, 4)), x.reshape(4, 6)], fixed(x))
    for name, start in [("inside", [1, 1]), ("clamped", [9, -9])]:
        at = fixed(np.int32(start))
        case(f"dynamic_slice_{name}", lambda x, at: lax.dynamic_slice(x, (0, *at), (x.shape[0], 2, 2)), x, at)
        case(f"fixed_dynamic_slice_{name}", lambda x, at: lax.dynamic_slice(x, (*at, 0), (1, 2, 4)), fixed(x), at)
        case(f"update_slice_{name}", lambda x, at: lax.dynamic_update_slice(x, -x[:, :2, :1], (0, *at)), x, at)


def indexing(family: Family, case: Case) -> None:
    table, x = jnp.asarray(family.floats(5, 3)), family.floats(2, 4, 3)
    case("gather_rows", lambda ids: table[ids], IDS)
    case("gather_fill", lambda ids: jnp.take(table, ids, axis=0), IDS)
    case("gather_clip", lambda ids: jnp.take(table, ids, axis=1, mode="clip"), IDS[:6].reshape(2, 3))
    case("gather_unsigned", lambda ids: table[ids], IDS.astype(np.uint32))
    case("gather_pairs", lambda i, j: table[i, j], IDS, IDS[::-1])
    case("gather_columns", lambda x: [x[:, np.int32([3, 0, 0])], x[:, np.int32([0, 2]), np.int32([1, 1])]], x)
    at = np.int32([[1, 7], [-1, 0]])
    case("gather_along", lambda x, at: jnp.take_along_axis(x, at[..., None], 1), x, at)
    case("gather_each", lambda x, at: x[jnp.arange(x.shape[0]), at[:, 0]], x, at)
    case("gather_mapped", jax.vmap(lambda row, at: row[at]), x, at)
    case("gather_windows", jax.vmap(lambda row, at: lax.dynamic_slice(row, at, (2, 2))), x, at)
    case("gather_shared_windows", jax.vmap(lambda at: lax.dynamic_slice(table, at, (3, 1))), at)
    case("gather_part", lambda ids: table[ids, 1:], IDS)

    rows = family.floats(7, 3)
    for name in ("set", "add", "multiply", "min", "max"):
        ids = np.int32([0, 3, -1, 5, -6, MOST, 1 if name == "set" else 0])
        case(f"scatter_{name}", lambda ids, rows, name=name: getattr(table.at[ids], name)(rows), ids, rows)
    case("scatter_columns", lambda x: [x.at[:, 1].set(7.0), x.at[:, 1:3, ::2].add(x[:, :2, :2])], x)
    case("scatter_mapped", jax.vmap(lambda row, at: row.at[at].add(1.0)), x, at)
    case("scatter_windows", jax.vmap(lambda row, at: lax.dynamic_update_slice(row, row[:2, :2] * 2, at)), x, at)
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (0,))
    jutting = (np.int32([[1], [4], [-1]]), family.floats(3, 2, 3))
    case("scatter_jutting", lambda at, new: lax.scatter_add(table, at, new, numbers, mode="drop"), *jutting)
    case("segments", lambda ids, rows: [jax.ops.segment_sum(rows, ids, 5), jnp.bincount(ids, length=5)], IDS, rows)
    case("search_sorted", lambda x: jnp.searchsorted(jnp.float32([-1, 0, 0.5, 2]), x), EDGES)


def reductions(family: Family, case: Case) -> None:
    x = family.floats(2, 3, 4)
    case("reduce", lambda x: [f(x, 1) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.mean, jnp.std)], x)
    case("reduce_all", lambda x: [x.sum(), x.mean((0, 2)), x.max(initial=9.0)], x)
    case("reduce_booleans", lambda x: [(x > 0).all(1), (x > 0).any((1, 2))], x)
    # Unlike JAX, TensorFlow lets XLA lose a NaN in a minimum or a maximum.
    case("reduce_edges", lambda x: [x.max(1), x.min(1)], np.float32([[-INF, -INF], [INF, 1]]))
    case("reduce_bits", lambda a: lax.reduce(a, 0, lax.bitwise_xor, (1,)), family.ints(99, 2, 5, dtype=np.int32))
    case("arg_reduce", lambda x: [x.argmax(1), x.argmin(-1), (x > 0).argmax(2)], x)
    case("arg_reduce_ties", lambda x: [x.argmax(1), x.argmin(1)], TIES)
    case("cumulative", lambda x: [x.cumsum(1), x.cumprod(2), lax.cumsum(x, 2, reverse=True)], x)
    case("cumulative_other", lambda x: [lax.cummax(x, 1), lax.cummin(x, 2, True), lax.cumlogsumexp(x, 2)], x)
    case("cumulative_open", lambda x: [x.cumsum(1), lax.cummax(x, 1), lax.cumsum(x, 0, reverse=True)], loose(x[0]))
    w = jnp.asarray(family.floats(4, 2, 3))
    case("dot", lambda x: [x @ w[:, 0], x @ w[:, 0, 0], x @ x.swapaxes(1, 2), (x * x).sum(-1) @ w[0].T], x)
    products = ["bij,bij->b", "bij,bkj->bik", "bij,bik->bkj", "bij,bkl->bijkl", "bij,cij->bc"]
    case("dot_pairs", lambda x: [jnp.einsum(product, x, x) for product in products[:-1]], x)
    case("dot_across", lambda x: [jnp.einsum(products[-1], x, x), jnp.einsum("bij,bik->jk", x, x)], x)
    case("dot_weights", lambda x: [jnp.einsum(p, x, w) for p in ("bij,jkl->bikl", "bij,jki->bk", "bij,jki->kbi")], x)
    small = family.ints(120, 2, 4, dtype=np.int8)
    case("dot_widening", lambda a: lax.dot(a, np.full((4, 2), 99, np.int8), preferred_element_type="int32"), small)


def windows(family: Family, case: Case) -> None:
    x = family.floats(2, 5, 4, 2)
    kernel, single = jnp.asarray(family.floats(3, 2, 2, 2)), jnp.asarray(family.floats(2, 2, 1, 4))
    names = ("NHWC", "HWIO", "NHWC")

    def convolve(x: Any, weights: Any = kernel, strides: Any = (1, 1), padding: Any = "SAME", **more: Any) -> Any:
        return lax.conv_general_dilated(x, weights, strides, padding, dimension_numbers=names, **more)

    case("conv", lambda x: [convolve(x, strides=(2, 1)), convolve(x, padding="VALID", rhs_dilation=(2, 1))], x)
    case("conv_groups", lambda x: convolve(x, single, feature_group_count=2), x)
    case("conv_cropping", lambda x: convolve(x, padding=[(-1, 2), (0, -1)]), x)
    case("conv_transposed", lambda x: [lax.conv_transpose(x, kernel, (2, 3), pad) for pad in ("SAME", "VALID")], x)
    case(
        "conv_channels_first",
        lambda x: lax.conv(x, jnp.asarray(np.float32([[[1, 2]] * 5] * 3)), (2,), "SAME"),
        x[..., 0],
    )
    case("conv_open", lambda x: convolve(x, strides=(2, 2)), Feed(x, [None, None, None, 2]))

    def pool(x: Any, first: float, combine: Any, padding: Any, **more: Any) -> Any:
        return lax.reduce_window(x, first, combine, (1, 2, 3, 1), (1, 2, 1, 1), padding, **more)

    case("max_pool", lambda x: [pool(x, -INF, lax.max, pad) for pad in ("SAME", "VALID")], x)
    case("min_pool", lambda x: pool(x, INF, lax.min, "SAME"), x)
    case("max_pool_masked", lambda x: pool(jnp.where(x > 1, x, -INF), -INF, lax.max, "VALID"), x)
    case("sum_pool", lambda x: [pool(x, 0.0, lax.add, pad) for pad in ("SAME", "VALID")], x)
    pads = [(0, 0), (3, 0), (-1, 2), (0, 0)]
    dilations = {"base_dilation": (1, 1, 2, 1), "window_dilation": (1, 2, 1, 1)}
    case("dilated_pool", lambda x: [pool(x, -INF, lax.max, pads, **dilations), pool(x, 1.0, lax.mul, pads)], x)
    case("pool_channels_first", lambda x: lax.reduce_window(x, -INF, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"), x)
    case("pool_open", lambda x: pool(x, -INF, lax.max, "SAME"), Feed(x, [None, None, 4, 2]))
    case("resize", lambda x: [jax.image.resize(x, (x.shape[0], 3, 6, 2), how) for how in ("nearest", "linear")], x)


def ordering(family: Family, case: Case) -> None:
    x = family.floats(2, 4, 3)
    case("sort", lambda x: [jnp.sort(x, 1), jnp.argsort(x), jnp.argsort(x, 1, descending=True), jnp.median(x, 1)], x)
    case("sort_ties", lambda x: [jnp.sort(x), jnp.argsort(x), jnp.argsort(-x)], TIES)
    keys = np.int32([[2, LEAST, 2, MOST, 2], [1, 1, 0, 0, 1], [3, 3, 3, 3, 3]])
    case("sort_two_keys", lambda a, x: lax.sort((a, x, a + 1), num_keys=2), keys, TIES)
    case("top_k", lambda x: lax.top_k(x, 2), x)
    case("top_k_ties", lambda x: lax.top_k(x, 4), TIES)
    case("top_k_zeros", lambda x: lax.top_k(x, 4)[1], np.float32([[-0.0, 0.0, -1, -0.0, 0.0]]))
    case("top_k_integers", lambda a: lax.top_k(a, 3), keys)
    case("top_k_open", lambda x: lax.top_k(x, x.shape[1] - 1), loose(x[0]), shapes=("b, n + 1",))
    case("approximate_top_k", lambda x: [*lax.approx_max_k(x, 2), *lax.approx_min_k(x, 2, 1)], x)


def control_flow(family: Family, case: Case) -> None:
    x, w = family.floats(2, 4, 3), jnp.asarray(family.floats(3, 3))

    def step(state: Any, row: Any) -> Any:
        new = jnp.tanh(state @ w + row)
        return new, (new, new.sum(1))

    def scanned(x: Any, **options: Any) -> Any:
        last, (states, sums) = lax.scan(step, jnp.zeros_like(x[:, 0]), x.swapaxes(0, 1), **options)
        return last, states.swapaxes(0, 1), sums.T

    case("scan", scanned, x)
    case("scan_reversed", lambda x: scanned(x, reverse=True), x)
    case("scan_unrolled", lambda x: scanned(x[:, :3], unroll=2), x)
    case("scan_open", scanned, Feed(x, [None, None, 3]))
    case("scan_fixed", scanned, fixed(x))
    case("map", lambda x: lax.map(lambda row: row @ w, x), x)
    case("while", lambda x: lax.while_loop(lambda x: abs(x).sum() < 99, lambda x: x * 2, x), x)
    case("for", lambda x: lax.fori_loop(0, 3, lambda i, x: x.at[:, i + 1].add(x[:, i]), x), x)
    case(
        "for_overwriting",
        lambda x: lax.fori_loop(0, 4, lambda i, y: lax.dynamic_update_index_in_dim(y, x[0] + i, i, 0), x),
        x,
    )
    branches = [jnp.sin, jnp.negative, lambda x: x @ w]
    for index in (-1, 1, 7):
        case(f"switch_{index + 1}", lambda i, x: lax.switch(i, branches, x), np.int32(index), x)
    case("cond", lambda x: lax.cond(x.sum() > 0, lambda: (x, 1), lambda: (jnp.zeros_like(x), 2)), x)
    case("barrier", lambda x: lax.optimization_barrier(jax.checkpoint(jnp.sin)(x)), x)
    case("composite", lax.composite(lambda x: x * 2 + 1, "my.affine"), fixed(x))
    several = {"native_serialization_platforms": ("cuda", "cpu")}
    chosen = converted(lambda x: lax.platform_dependent(x, cpu=jnp.sin, cuda=jnp.cos), **several)
    family.case("platforms", chosen, x)


def layers(family: Family, case: Case) -> None:
    x, nn = family.floats(2, 3, 4), jax.nn
    case("activations", each(nn.relu, nn.relu6, nn.sigmoid, nn.silu, nn.elu, nn.softplus, nn.leaky_relu), x[0])
    case("activation_edges", each(nn.relu, nn.sigmoid, nn.softplus, nn.log_sigmoid), EDGES)
    case("gelu_tanh", nn.gelu, x)
    case("gelu_exact", lambda x: nn.gelu(x, approximate=False), x)
    case("softmax", nn.softmax, x)
    case("log_softmax", nn.log_softmax, x)
    case("softmax_inner", lambda x: [nn.softmax(x, 1), nn.softmax(x, where=x > -1), nn.logsumexp(x, 1)], x)
    case("softmax_edges", each(nn.softmax, nn.log_softmax), np.float32([[-INF, 0, 1], [-INF] * 3, [INF, 0, 1]]))
    scale, offset = family.floats(4), family.floats(4)

    def normalised(x: Any) -> Any:
        return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale + offset

    case("layer_norm", normalised, x)
    case("standardize", nn.standardize, x)
    case("attention", lambda x: nn.dot_product_attention(x, x, x, is_causal=True), x.reshape(2, 3, 2, 2))


def sizes(family: Family, case: Case) -> None:
    x = family.floats(4, 3)
    case("size_as_value", lambda x: x / x.shape[0] + x.shape[0] % 3, x)
    case("size_divided", lambda x: x.reshape(-1, 2, 3).sum(1), x, shapes=("2 * b, 3",))
    case("size_not_divisible", lambda x: x.reshape(-1, 2, 3), x[:3], shapes=("2 * b, 3",), error="remainder")
    case("sizes_differ", lax.add, x, x[:1], error="but 1 in input")
    case("empty_batch", jnp.sin, x[:0], error="Expected value >= 1")
