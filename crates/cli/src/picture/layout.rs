//! Places layers in rows, top to bottom, and leads each long edge through a gap in every row that it passes.

use super::layers::Layers;

pub const BOX_WIDTH: f64 = 250.0;
pub const BOX_HEIGHT: f64 = 56.0;
const ROW_GAP: f64 = 34.0;
const COLUMN_GAP: f64 = 16.0;
const MARGIN: f64 = 20.0;
const SWEEPS: usize = 8;

type Point = (f64, f64);

pub struct Layout {
    /// The middle of each layer's top edge.
    pub boxes: Vec<Point>,
    /// For each step of an edge from one row to the next, its two ends, and whether it ends at a box.
    pub links: Vec<(Point, Point, bool)>,
    /// The top of each gap in a row through which an edge passes.
    pub gaps: Vec<Point>,
    pub size: Point,
}

/// A layer, or a gap.
#[derive(Default, Clone)]
struct Slot {
    row: usize,
    width: f64,
    x: f64,
    above: Vec<usize>,
    below: Vec<usize>,
}

/// Each layer's row: as late as its users allow, so that an input stands beside what it feeds.
fn rows(layers: &Layers) -> Vec<usize> {
    let mut rows: Vec<usize> = Vec::new();
    for layer in &layers.0 {
        rows.push(layer.inputs.iter().map(|&input| rows[input] + 1).max().unwrap_or(0));
    }
    let mut latest = vec![None; rows.len()];
    for (index, layer) in layers.0.iter().enumerate().rev() {
        rows[index] = latest[index].unwrap_or(rows[index]);
        for &input in &layer.inputs {
            latest[input] = Some(latest[input].unwrap_or(usize::MAX).min(rows[index] - 1));
        }
    }
    rows
}

/// The edges that leave one layer share their gaps, so that a mask which every block reads is one line.
fn slots(layers: &Layers) -> Vec<Slot> {
    let mut slots: Vec<_> =
        rows(layers).into_iter().map(|row| Slot { row, width: BOX_WIDTH, ..Slot::default() }).collect();
    let mut trunks: Vec<Vec<usize>> = (0..slots.len()).map(|layer| vec![layer]).collect();
    let link = |slots: &mut Vec<Slot>, from: usize, to: usize| {
        slots[from].below.push(to);
        slots[to].above.push(from);
    };
    for (user, layer) in layers.0.iter().enumerate() {
        for &input in &layer.inputs {
            let span = slots[user].row - slots[input].row;
            while let (true, Some(&end)) = (trunks[input].len() < span, trunks[input].last()) {
                let gap = slots.len();
                slots.push(Slot { row: slots[end].row + 1, ..Slot::default() });
                link(&mut slots, end, gap);
                trunks[input].push(gap);
            }
            link(&mut slots, trunks[input][span - 1], user);
        }
    }
    slots
}

/// Moves a row's slots towards the mean of their neighbours on one side, as far as they do not overlap.
fn settle(slots: &mut [Slot], row: &mut [usize], downwards: bool) {
    for &at in &*row {
        let neighbours = if downwards { &slots[at].above } else { &slots[at].below };
        if !neighbours.is_empty() {
            slots[at].x = neighbours.iter().map(|&other| slots[other].x).sum::<f64>() / neighbours.len() as f64;
        }
    }
    row.sort_by(|&a, &b| slots[a].x.total_cmp(&slots[b].x));
    // Slots that collide become one block, placed at the mean of their wishes.
    let mut offsets = vec![0.0];
    row.windows(2).for_each(|pair| {
        offsets.push(offsets[offsets.len() - 1] + (slots[pair[0]].width + slots[pair[1]].width) / 2.0 + COLUMN_GAP)
    });
    let mut blocks: Vec<(f64, usize)> = Vec::new();
    for (&at, offset) in row.iter().zip(&offsets) {
        let (mut sum, mut count) = (slots[at].x - offset, 1);
        while let Some((before, size)) = blocks.pop_if(|(before, size)| *before / *size as f64 > sum / count as f64) {
            (sum, count) = (sum + before, count + size);
        }
        blocks.push((sum, count));
    }
    let origins = blocks.into_iter().flat_map(|(sum, count)| std::iter::repeat_n(sum / count as f64, count));
    row.iter().zip(offsets).zip(origins).for_each(|((&at, offset), origin)| slots[at].x = origin + offset);
}

pub fn lay_out(layers: &Layers) -> Layout {
    let mut slots = slots(layers);
    let mut rows = vec![Vec::new(); slots.iter().map(|slot| slot.row + 1).max().unwrap_or(0)];
    slots.iter().enumerate().for_each(|(at, slot)| rows[slot.row].push(at));
    for _ in 0..SWEEPS {
        rows.iter_mut().rev().for_each(|row| settle(&mut slots, row, false));
        rows.iter_mut().for_each(|row| settle(&mut slots, row, true));
    }
    let left = slots.iter().map(|slot| slot.x - slot.width / 2.0).reduce(f64::min).unwrap_or(0.0) - MARGIN;
    let right = slots.iter().map(|slot| slot.x + slot.width / 2.0).reduce(f64::max).unwrap_or(0.0) + MARGIN;
    let top = |slot: &Slot| (slot.x - left, MARGIN + slot.row as f64 * (BOX_HEIGHT + ROW_GAP));
    let steps = slots.iter().flat_map(|from| from.below.iter().map(move |&to| (from, to)));
    let (boxes, gaps) = slots.split_at(layers.0.len());
    Layout {
        boxes: boxes.iter().map(top).collect(),
        links: steps
            .map(|(from, to)| ((top(from).0, top(from).1 + BOX_HEIGHT), top(&slots[to]), to < boxes.len()))
            .collect(),
        gaps: gaps.iter().map(top).collect(),
        size: (right - left, 2.0 * MARGIN + rows.len() as f64 * (BOX_HEIGHT + ROW_GAP)),
    }
}
