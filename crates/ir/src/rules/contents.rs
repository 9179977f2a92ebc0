//! The symbolic elements of small integer tensors, through which computed shapes stay known.

use itertools::Itertools;
use tfport_tensor::{Constant, DType};

use crate::op::{Binary, Compare, Reduce, Unary};
use crate::{Dim, Op, Type};

const MAX_CONTENTS: usize = 32;

fn tracked_count(ty: &Type) -> Option<usize> {
    ty.count().filter(|&count| count <= MAX_CONTENTS && matches!(ty.dtype, DType::I32 | DType::I64 | DType::Bool))
}

pub(crate) fn constant_type(constant: &Constant) -> Type {
    let ty = Type::fixed(constant.dtype(), constant.shape());
    let sound = tracked_count(&ty).is_some() && constant.verify().is_ok();
    let values = sound.then(|| constant.load().and_then(|tensor| tensor.to_i64s()).ok()).flatten();
    Type { contents: values.map(|values| values.into_iter().map(Dim::Known).collect()), ..ty }
}

/// Gives unknown integers a symbol each, so that two uses of one of them as a size agree.
pub(crate) fn with_contents(mut ty: Type) -> Type {
    if let Some(count) = tracked_count(&ty).filter(|_| ty.contents.is_none() && ty.dtype != DType::Bool) {
        ty.contents = Some((0..count).map(|_| Dim::fresh_integer()).collect());
    }
    ty
}

pub(super) fn infer(op: &Op, x: &[&Type], result: &Type) -> Option<Vec<Dim>> {
    let count = tracked_count(result)?;
    let of = |index: usize| x.get(index)?.contents.as_deref();
    #[expect(clippy::wildcard_enum_match_arm, reason = "it is never wrong to leave the contents unknown")]
    let contents = match op {
        Op::Shape => x[0].shape.clone()?,
        Op::SegmentCount | Op::TableSize => vec![Dim::fresh()],
        Op::ListLength => result.contents.clone()?,
        _ if op.only_reshapes() => of(0)?.to_vec(),
        // What has wrapped in 32 bits is no longer what the same arithmetic gives in 64.
        Op::Cast(DType::I64) => {
            of(0)?.iter().map(|dim| if may_wrap(dim) { Dim::fresh_integer() } else { dim.clone() }).collect()
        }
        // Sizes are taken to fit in int32, as TensorFlow's own shape ops require. Data may wrap.
        Op::Cast(DType::I32) => {
            let data = |dim: &Dim| dim.mentions(&|s| matches!(s, crate::Symbol::Opaque { signed: true, .. }));
            let wraps = |dim: &Dim| x[0].dtype == DType::I64 && data(dim);
            of(0)?.iter().map(|dim| if wraps(dim) { Dim::fresh_integer() } else { dim.clone() }).collect()
        }
        Op::Broadcast if of(0)?.len() == 1 => vec![of(0)?[0].clone(); count],
        Op::Concat(axis) => {
            let outer: usize = result.sizes()?[..*axis].iter().product();
            let parts: Vec<_> = (0..x.len()).map(of).collect::<Option<_>>()?;
            let row = |row| parts.iter().flat_map(move |p| &p[row * (p.len() / outer)..][..p.len() / outer]);
            (0..outer).flat_map(row).cloned().collect()
        }
        Op::Gather { axis: 0, batch_dims: 0 } => {
            let (all, row): (_, usize) = (of(0)?, x[0].sizes()?[1..].iter().product());
            let rows = of(1)?.iter().map(|index| all.chunks(row.max(1)).nth(index.size()?));
            rows.collect::<Option<Vec<_>>>()?.concat()
        }
        Op::Slice { axis: 0, step: 1 } => {
            let (len, row) =
                x[0].sizes()?.split_first().map(|(len, rest)| (*len as i64, rest.iter().product::<usize>()))?;
            let start = of(1)?[0].known()?;
            let start = if start < 0 { start + len } else { start }.clamp(0, len) as usize;
            of(0)?.get(start * row..)?.get(..count)?.to_vec()
        }
        Op::Unary(Unary::Neg) => of(0)?.iter().map(|dim| -dim).collect(),
        Op::Binary(binary) if result.dtype != DType::Bool => {
            pairs(of(0)?, of(1)?, count)?.map(|(a, b)| arithmetic(*binary, a, b)).collect::<Option<_>>()?
        }
        Op::Compare(compare) => {
            let decided = pairs(of(0)?, of(1)?, count)?.map(|(a, b)| decide(*compare, a, b));
            decided.map(|truth| truth.map(|truth| Dim::Known(truth.into()))).collect::<Option<_>>()?
        }
        Op::Reduce { reduce: Reduce::Min | Reduce::Max, .. } if of(0)?.len() == count => of(0)?.to_vec(),
        Op::Reduce { reduce: Reduce::Prod, .. } if count == 1 => vec![Dim::product(of(0)?)],
        Op::Reduce { reduce: Reduce::Sum, .. } if count == 1 => vec![Dim::sum(of(0)?)],
        _ => return None,
    };
    let fits = |dim: &Dim| result.dtype != DType::I32 || dim.known().is_none_or(|v| i32::try_from(v).is_ok());
    (contents.len() == count && contents.iter().all(fits)).then_some(contents)
}

/// The operands of each result element, where no more than a scalar is broadcast.
fn pairs<'a>(a: &'a [Dim], b: &'a [Dim], count: usize) -> Option<impl Iterator<Item = (&'a Dim, &'a Dim)>> {
    [a, b]
        .iter()
        .all(|side| [1, count].contains(&side.len()))
        .then(|| a.iter().cycle().zip(b.iter().cycle()).take(count))
}

fn arithmetic(binary: Binary, a: &Dim, b: &Dim) -> Option<Dim> {
    let positive = b.known().is_some_and(|b| b > 0);
    let divides = positive || a.is_size() && b.is_size() && b.known().is_none();
    Some(match binary {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Min | Binary::Max if [a, b].into_iter().any(may_wrap) => return None,
        Binary::Min => a.at_most(b),
        Binary::Max => a.at_least(b),
        Binary::FloorDiv if divides => a.floor_div(b),
        Binary::Div if divides && a.is_size() => a.floor_div(b),
        _ => return None,
    })
}

/// Arithmetic on data can overflow, so `x + 1` need not be above `x`.
fn may_wrap(dim: &Dim) -> bool {
    dim.symbol().is_none() && dim.mentions(&|symbol| matches!(symbol, crate::Symbol::Opaque { signed: true, .. }))
}

fn decide(compare: Compare, a: &Dim, b: &Dim) -> Option<bool> {
    if a == b {
        return Some(compare != Compare::Less);
    }
    if [a, b].into_iter().any(may_wrap) {
        return None;
    }
    let less = |a: &Dim, b: &Dim| (a + &Dim::Known(1)).is_at_most(b);
    let (holds, fails) = match compare {
        Compare::Equal => (false, less(a, b) || less(b, a)),
        Compare::Less => (less(a, b), b.is_at_most(a)),
        Compare::LessEqual => (a.is_at_most(b), less(b, a)),
    };
    [(holds, true), (fails, false)].into_iter().filter(|(proved, _)| *proved).map(|(_, truth)| truth).exactly_one().ok()
}
