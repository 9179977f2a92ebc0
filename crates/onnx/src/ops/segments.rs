//! Segments and counts.

use tfport_ir::op::Reduce;
use tfport_tensor::DType::{self, I64};
use tfport_tensor::{bf16, f16};

use super::{Site, scatter};
use crate::net::{Net, Wire};

/// The largest or the lowest finite number of a type.
pub fn extreme(net: &Net, dtype: DType, largest: bool) -> Wire<'_> {
    let limit = match dtype {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        // Integers saturate.
        _ => f64::MAX,
    };
    net.number(dtype, if largest { limit } else { -limit })
}

/// Negative segments go to a spare first row.
pub fn segment<'n>(x: Wire<'n>, rank: usize, segments: Wire<'n>, count: Wire<'n>, reduce: Reduce) -> Wire<'n> {
    let identity = match reduce {
        Reduce::Sum | Reduce::Mean => x.like(0),
        Reduce::Prod => x.like(1),
        Reduce::Min | Reduce::Max => extreme(x.net, x.dtype, reduce == Reduce::Min),
    };
    let base = identity.expand(x.net.join(&[count + 1, x.shape_from(1)]));
    scatter::rows(base, rank, segments.cast(I64).max(-1) + 1, x, Some(reduce)).slice(0, 1, i64::MAX)
}

/// Where an element of a vector is less than the one before it, or the first one less than 0.
pub fn descents(x: Wire<'_>) -> Wire<'_> {
    x.less(x.net.join(&[x.like(0), x]).slice(0, 0, -1))
}

pub fn segment_count(segments: Wire<'_>) -> Wire<'_> {
    let last = segments.net.join(&[segments.like(-1), segments]).at(-1);
    (last.cast(I64) + 1).failing_if(descents(segments))
}

/// Indices from the size on go to a spare last bin.
pub fn bincount<'n>(site: &Site<'_, 'n>, dtype: DType, binary: bool) -> Wire<'n> {
    let (net, indices, size) = (site.net, site.wire(0).cast(I64), site.wire(1));
    let (rows, bins) = (indices.size(0), size + 1);
    let cells = (indices.min(size) + (rows.iota() * bins).unsqueeze(1)).spoilt(|| indices.less(0)).flatten();
    let ones = net.number(dtype, 1.0).expand(cells.shape());
    let amounts = site.optional(2).filter(|_| !binary).map_or(ones, Wire::flatten);
    let zeros = net.zero(dtype).expand((rows * bins).flatten());
    let counts = scatter::rows(zeros, 1, cells, amounts, (!binary).then_some(Reduce::Sum));
    counts.reshape(net.join(&[rows, bins])).slice(1, 0, -1)
}
