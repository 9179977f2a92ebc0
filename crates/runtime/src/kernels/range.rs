//! Tensors that are made from a few numbers.

use tfport_tensor::{DType, Tensor};

use super::number::{Number, narrow, widen, with_wide};
use super::sizes;
use crate::error::{Result, ensure};
use crate::memory::Memory;

/// The row splits and values of one range per start, limit and delta. Scalars make a single range, which must not
/// run the wrong way; in a vector such a range is empty.
pub(super) fn ranges(memory: &mut Memory, operands: [&Tensor; 3]) -> Result<[Tensor; 2]> {
    let [starts, limits, deltas] = operands;
    ensure!(starts.len() == limits.len() && starts.len() == deltas.len(), "starts, limits and deltas differ in number");
    let wide = [widen(memory, starts)?, widen(memory, limits)?, widen(memory, deltas)?];
    let [splits, values] = with_wide!(starts.dtype(), T => {
        typed_ranges::<T>(memory, [wide[0].as_slice()?, wide[1].as_slice()?, wide[2].as_slice()?], starts.rank() == 0)
    })?;
    Ok([splits, narrow(memory, values, starts.dtype())?])
}

fn typed_ranges<T: Number>(
    memory: &mut Memory,
    [starts, limits, deltas]: [&[T]; 3],
    strict: bool,
) -> Result<[Tensor; 2]> {
    let mut splits = vec![0i64];
    for ((&start, &limit), &delta) in starts.iter().zip(limits).zip(deltas) {
        ensure!(delta != T::default(), "a range's delta cannot be 0");
        let wrong_way = if delta > T::default() { start > limit } else { start < limit };
        ensure!(!(wrong_way && strict), "a range from {start} by {delta} never reaches {limit}");
        let count = match wrong_way {
            true => 0,
            false if T::DTYPE.is_float() => limit.minus(start).over(delta).as_f64().abs().ceil() as u64,
            false => limit.as_i64().abs_diff(start.as_i64()).div_ceil(delta.as_i64().unsigned_abs()),
        };
        splits.push(splits[splits.len() - 1].saturating_add_unsigned(count));
    }
    let values = memory.filled(&[splits[splits.len() - 1] as usize], |out: &mut [T]| {
        for ((ends, &start), &delta) in splits.windows(2).zip(starts).zip(deltas) {
            // TensorFlow multiplies for one range and keeps adding for several, which rounds differently.
            let mut running = start;
            for (out, index) in out[ends[0] as usize..ends[1] as usize].iter_mut().zip(0..) {
                *out = if strict { start.plus(T::from_i64(index).times(delta)) } else { running };
                running = running.plus(delta);
            }
        }
        Ok(())
    })?;
    Ok([memory.collect(&[splits.len()], splits.iter().copied())?, values])
}

pub(super) fn random(memory: &mut Memory, shape: &Tensor, dtype: DType, normal: bool) -> Result<Tensor> {
    // A uniform value has no more bits than its type, so that it cannot round up to 1.
    let steps = 2f64.powi(match dtype {
        DType::BF16 => 7,
        DType::F16 => 10,
        DType::F32 => 23,
        _ => 52,
    });
    let draw = || match normal {
        true => (-2.0 * (1.0 - fastrand::f64()).ln()).sqrt() * (std::f64::consts::TAU * fastrand::f64()).cos(),
        false => (fastrand::f64() * steps).floor() / steps,
    };
    let values = memory.collect(&sizes(shape)?, std::iter::repeat_with(draw))?;
    narrow(memory, values, dtype)
}
