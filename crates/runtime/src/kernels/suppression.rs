//! Greedy non-maximum suppression.

use itertools::Itertools;
use tfport_tensor::Tensor;

use super::dims;
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;

/// Intersection over union. Corners may come in either order, and a box without area overlaps nothing.
fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let ordered = |[y0, x0, y1, x1]: [f32; 4]| [y0.min(y1), x0.min(x1), y0.max(y1), x0.max(x1)];
    let area = |[y0, x0, y1, x1]: [f32; 4]| (y1 - y0).max(0.0) * (x1 - x0).max(0.0);
    let (a, b) = (ordered(a), ordered(b));
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if area(a) <= 0.0 || area(b) <= 0.0 { 0.0 } else { shared / (area(a) + area(b) - shared) }
}

pub(super) fn suppress(
    memory: &mut Memory,
    boxes: &Tensor,
    scores: &Tensor,
    most: usize,
    thresholds: [&Tensor; 2],
) -> Result<Tensor> {
    let [count] = dims(scores)?;
    ensure!(boxes.shape() == [count, 4], "{count} scores need boxes of shape [{count}, 4], not {:?}", boxes.shape());
    let (&[most_overlap], &[least_score]) = (thresholds[0].as_slice::<f32>()?, thresholds[1].as_slice::<f32>()?) else {
        bail!("the thresholds must be scalars");
    };
    ensure!((0.0..=1.0).contains(&most_overlap), "the overlap threshold must be from 0 to 1, not {most_overlap}");
    let (boxes, scores) = (boxes.as_slice::<f32>()?.as_chunks::<4>().0, scores.as_slice::<f32>()?);
    let mut kept: Vec<usize> = Vec::new();
    for candidate in
        (0..count).filter(|&at| scores[at] > least_score).sorted_by(|&a, &b| scores[b].total_cmp(&scores[a]))
    {
        if kept.len() < most && !kept.iter().any(|&other| overlap(boxes[candidate], boxes[other]) > most_overlap) {
            kept.push(candidate);
        }
    }
    memory.collect(&[kept.len()], kept.iter().map(|&at| at as i64))
}
