//! Fourier transforms as products with tables of cosines and sines, for a target that has nothing better.

use std::f64::consts::TAU;
use std::sync::Arc;

use tfport_ir::op::{Binary, Unary};
use tfport_ir::{Builder, Fold, Graph, Op, Result, Value, Values};
use tfport_tensor::DType;

/// `graph` without any `Fourier` node. What stands for one costs the square of its length.
pub fn spell_out_fourier(graph: Graph, folder: &Arc<dyn Fold>) -> Result<Graph> {
    if !graph.all_nodes().iter().any(|node| matches!(node.op, Op::Fourier { .. })) {
        return Ok(graph);
    }
    graph.rewrite(folder, &mut |builder, site| {
        let Op::Fourier { inverse } = site.node.op else { return Ok(None) };
        by_products(builder, site.inputs, inverse).map(Some)
    })
}

fn by_products(b: &mut Builder, operands: &[Value], inverse: bool) -> Result<Values> {
    let real = operands[0];
    let width = b.size(real, b.rank(real)? - 1)?;
    let turns = turns(b, width, operands[2], operands[1])?;
    let angles = b.with_number(Binary::Mul, turns, if inverse { TAU } else { -TAU })?;
    let mut wave = |wave| b.unary(wave, angles).and_then(|table| b.cast(table, b.dtype(real)));
    let cos = wave(Unary::Cos)?;
    let sin = wave(Unary::Sin)?;
    let mut parts = [along_last(b, real, cos)?, along_last(b, real, sin)?];
    if let Some(&imaginary) = operands.get(3) {
        let with_sin = along_last(b, imaginary, sin)?;
        let with_cos = along_last(b, imaginary, cos)?;
        parts = [b.binary(Binary::Sub, parts[0], with_sin)?, b.binary(Binary::Add, parts[1], with_cos)?];
    }
    Ok(parts.into_iter().collect())
}

/// The fraction of `jk / period`, for `j` below `rows` and `k` below `columns`.
fn turns(b: &mut Builder, rows: Value, columns: Value, period: Value) -> Result<Value> {
    let period = b.with_number(Binary::Max, period, 1)?;
    let rows = b.iota(rows)?;
    let rows = b.unsqueeze(rows, 1)?;
    let columns = b.iota(columns)?;
    let steps = b.binary(Binary::Mul, rows, columns)?;
    let steps = b.binary(Binary::FloorMod, steps, period)?;
    let steps = b.cast(steps, DType::F64)?;
    let period = b.cast(period, DType::F64)?;
    b.binary(Binary::Div, steps, period)
}

/// `x` may have a single axis.
fn along_last(b: &mut Builder, x: Value, table: Value) -> Result<Value> {
    let rows = b.unsqueeze(x, 0)?;
    let product = b.matmul(rows, table)?;
    b.squeeze(product, 0)
}
