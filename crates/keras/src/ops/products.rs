//! Products of matrices.

use itertools::Itertools;
use tfport_ir::{Result, ensure};

use crate::call::{Arg, Call};
use crate::layers::Table;

pub const OPS: Table = &[("matmul", matmul), ("dot", dot), ("tensordot", tensordot), ("einsum", einsum)];

/// As in NumPy, a vector counts as a row on the left and as a column on the right.
fn matmul<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    // These are hints for speed.
    call.parameters().ignore(&["a_is_sparse", "b_is_sparse", "grad_a", "grad_b"]);
    let [x, y] = call.pair()?;
    let swaps = |names| call.parameters().flag(names);
    let left = if swaps("transpose_a")? | swaps("adjoint_a")? { x.move_axis(-1, -2) } else { x };
    let right = if swaps("transpose_b")? | swaps("adjoint_b")? { y.move_axis(-1, -2) } else { y };
    let product = left.expand_to(2, 0).matmul(right.expand_to(2, 1));
    let product = if x.rank() == 1 { product.squeeze(-2) } else { product };
    Ok(if y.rank() == 1 { product.squeeze(-1) } else { product }.into())
}

fn dot<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let [x, y] = call.pair()?;
    ensure!(
        x.rank() > 0 && (1..=2).contains(&y.rank()),
        "`dot` is supported only with a vector or a matrix on the right"
    );
    matmul(call)
}

/// Keras 2 does not save the operands of this one.
fn einsum<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let equation = call.parameters().get::<&str>("subscripts")?.split_whitespace().join("");
    Ok(call.net.einsum(&equation, &call.alike(call.all_positional())?).into())
}

/// A number of axes means the last of the left operand, with the first of the right.
fn tensordot<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let [x, y] = call.pair()?;
    ensure!(x.rank().max(y.rank()) <= 26, "the operands have too many axes");
    let given: Vec<Vec<i64>> = call.parameters().get("axes")?;
    let (of_x, of_y) = match given.iter().map(Vec::as_slice).collect_vec()[..] {
        [&[count]] if (0..=x.rank().min(y.rank())).contains(&count) => {
            ((x.rank() - count..x.rank()).collect(), (0..count).collect())
        }
        [left, right] if left.len() == right.len() => (x.axes(left)?, y.axes(right)?),
        _ => return Err(call.parameters().refuse("axes")),
    };
    let left = ('a'..='z').take(x.rank() as usize).collect_vec();
    let mut right = ('A'..='Z').take(y.rank() as usize).collect_vec();
    for (&in_x, &in_y) in of_x.iter().zip(&of_y) {
        right[in_y as usize] = left[in_x as usize];
    }
    let kept = left.iter().chain(&right).filter(|letter| left.contains(letter) != right.contains(letter)).join("");
    Ok(call.net.einsum(&format!("{},{}->{kept}", left.iter().join(""), right.iter().join("")), &[x, y]).into())
}
