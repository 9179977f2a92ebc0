//! Rectangular parts of a saved tensor: how they are spelt, keyed and cut.

use std::ops::Range;

use tfport_proto::tensorflow::TensorSliceProto;
use tfport_proto::tensorflow::tensor_slice_proto::extent::HasLength;
use tfport_tensor::{Constant, Piece, TensorError};

/// A range per axis.
pub(super) type Region = Vec<Range<usize>>;

pub(super) fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|&size| 0..size).collect()
}

pub(super) fn shape_of(region: &Region) -> Vec<usize> {
    region.iter().map(Range::len).collect()
}

fn inside(start: usize, length: usize, size: usize) -> Option<Range<usize>> {
    start.checked_add(length).filter(|&end| end <= size).map(|end| start..end)
}

/// Reads a spec such as `50 6 13,13:-`, whose leading sizes must be `shape`. An empty one means everything.
pub(super) fn from_spec(spec: &str, shape: &[usize]) -> Option<Region> {
    let Some((sizes, extents)) = spec.trim().rsplit_once(' ') else {
        return spec.trim().is_empty().then(|| whole(shape));
    };
    let same_shape = sizes.split_whitespace().map(|size| size.parse().ok()).eq(shape.iter().copied().map(Some));
    if !same_shape || extents.split(':').count() != shape.len() {
        return None;
    }
    let range = |(extent, &size): (&str, &usize)| match extent.split_once(',') {
        Some((start, length)) => inside(start.parse().ok()?, length.parse().ok()?, size),
        None => (extent == "-").then_some(0..size),
    };
    extents.split(':').zip(shape).map(range).collect()
}

/// The region of a stored slice, and the key of the entry that holds it.
pub(super) fn stored(name: &[u8], slice: &TensorSliceProto, shape: &[usize]) -> Option<(Region, Vec<u8>)> {
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        key.extend(matches!(byte, 0 | 0xff).then_some(!byte));
    }
    key.extend([0, 1]);
    match u8::try_from(shape.len()).ok().filter(|_| slice.extent.len() == shape.len())? {
        0 => key.push(0),
        rank => key.extend([1, rank]),
    }
    let mut region = Region::new();
    for (extent, &size) in slice.extent.iter().zip(shape) {
        let length = extent.has_length.map_or(-1, |HasLength::Length(length)| length);
        push_ordered(&mut key, extent.start);
        push_ordered(&mut key, length);
        region.push(if length == -1 {
            0..size
        } else {
            inside(extent.start.try_into().ok()?, length.try_into().ok()?, size)?
        });
    }
    Some((region, key))
}

/// Appends `number` in the least bytes that hold it, such that keys sort like their numbers.
fn push_ordered(key: &mut Vec<u8>, number: i64) {
    let number = i128::from(number);
    let length =
        (1..10).find(|length| (-(1 << (7 * length - 1))..1 << (7 * length - 1)).contains(&number)).unwrap_or(10);
    let flipped = number ^ (((1 << length) - 1) << (7 * length));
    key.extend_from_slice(&flipped.to_be_bytes()[16 - length..]);
}

/// What two regions share, unless that is nothing.
pub(super) fn overlap(a: &Region, b: &Region) -> Option<Region> {
    a.iter()
        .zip(b)
        .map(|(a, b)| Some(a.start.max(b.start)..a.end.min(b.end)).filter(|range| !range.is_empty()))
        .collect()
}

/// The `shared` part of `part`, which covers `held`, placed within `wanted`.
pub(super) fn piece(part: Constant, held: &Region, shared: &Region, wanted: &Region) -> Result<Piece, TensorError> {
    let start = shared.iter().zip(wanted).map(|(shared, wanted)| shared.start - wanted.start).collect();
    let Some(last_cut) = (0..held.len()).rfind(|&axis| shared[axis] != held[axis]) else {
        return Ok(Piece { start, part });
    };
    // Only a graph that is partitioned unlike its checkpoint gets here. The copy has no checksum, so check now.
    part.verify()?;
    let mut rows = vec![0];
    for (shared, held) in shared.iter().zip(held).take(last_cut + 1) {
        rows = rows.iter().flat_map(|row| shared.clone().map(move |at| row * held.len() + at - held.start)).collect();
    }
    let (outer, inner) = part.shape().split_at(last_cut + 1);
    let table = part.load()?.reshape(&[outer.iter().product(), inner.iter().product()])?;
    Ok(Piece { start, part: table.take_rows(&rows)?.reshape(&shape_of(shared))?.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_keys_are_spelt_as_tensorflow_does() {
        for (number, bytes) in [(0, &[0x80][..]), (-1, &[0x7f]), (64, &[0xc0, 0x40]), (9000, &[0xe0, 0x23, 0x28])] {
            let mut key = Vec::new();
            push_ordered(&mut key, number);
            assert_eq!(key, bytes);
        }
    }

    #[test]
    fn specs_must_fit_the_saved_shape() {
        assert_eq!(from_spec("50 6 13,13:-", &[50, 6]), Some(vec![13..26, 0..6]));
        assert_eq!(from_spec("", &[2, 3]), Some(vec![0..2, 0..3]));
        assert_eq!(from_spec("50 6 40,13:-", &[50, 6]), None);
        assert_eq!(from_spec("51 6 0,13:-", &[50, 6]), None);
    }
}
