//! What convolutions and pools share: data formats, strides and padding.

use itertools::Itertools;
use tfport_ir::op::{Padding, Window};
use tfport_ir::{Builder, Result, Value, bail, ensure};

use super::Lowering;
use super::formula::Term;

/// Where an op keeps its channels. The primitives have them last.
#[derive(Clone, Copy)]
pub(super) struct Format {
    /// The number of spatial axes.
    pub axes: usize,
    pub channels_first: bool,
}

impl Format {
    pub fn of(cx: &Lowering<'_>, axes: usize) -> Result<Self> {
        let channels_first = match cx.attr_or("data_format", "NHWC")? {
            "NHWC" | "NDHWC" | "CHANNELS_LAST" => false,
            "NCHW" | "NCDHW" | "CHANNELS_FIRST" => true,
            other => bail!("the data_format {other} is not supported"),
        };
        Ok(Self { axes, channels_first })
    }

    pub fn channel_axis(self) -> usize {
        if self.channels_first { 1 } else { self.axes + 1 }
    }

    pub fn enter(self, b: &mut Builder, x: Value) -> Result<Value> {
        let x = b.with_rank(x, self.axes + 2)?;
        b.move_axis(x, self.channel_axis(), self.axes + 1)
    }

    pub fn leave(self, b: &mut Builder, y: Value) -> Result<Value> {
        b.move_axis(y, self.axes + 1, self.channel_axis())
    }

    /// The spatial entries of a list that has one per axis. Those of the batch and the channels must be `neutral`.
    pub fn spatial<T: Copy + PartialEq>(self, name: &str, per_axis: &[T], neutral: T) -> Result<Vec<T>> {
        ensure!(per_axis.len() == self.axes + 2, "`{name}` must cover {} axes, not {}", self.axes + 2, per_axis.len());
        ensure!(
            [per_axis[0], per_axis[self.channel_axis()]] == [neutral; 2],
            "`{name}` over the batch or the channels is not supported"
        );
        Ok(per_axis[1 + usize::from(self.channels_first)..][..self.axes].to_vec())
    }

    /// Sizes or steps, from a list that has one per axis.
    pub fn steps(self, name: &str, per_axis: &[usize]) -> Result<Vec<usize>> {
        ensure!(per_axis.iter().all(|step| (1..=i32::MAX as usize).contains(step)), "`{name}` cannot be {per_axis:?}");
        self.spatial(name, per_axis, 1)
    }

    /// The window of a node with these `strides`, whose dilations are in the attribute `dilations`.
    pub fn window(self, cx: &Lowering<'_>, strides: &[usize], dilations: &str) -> Result<Window> {
        let explicit: Vec<usize> = cx.attr_or("explicit_paddings", Vec::new())?;
        let padding = match cx.attr("padding")? {
            "SAME" => Padding::Same,
            "VALID" => Padding::Explicit(vec![[0, 0]; self.axes]),
            "EXPLICIT" => Padding::Explicit(self.spatial(
                "explicit_paddings",
                &explicit.into_iter().tuples().map(|(a, b)| [a, b]).collect_vec(),
                [0, 0],
            )?),
            other => bail!("the padding {other} is not supported"),
        };
        let per_axis = cx.optional_attr::<Vec<usize>>(dilations)?.filter(|per_axis| !per_axis.is_empty());
        let dilations = self.steps(dilations, &per_axis.unwrap_or(vec![1; self.axes + 2]))?;
        Ok(Window { strides: self.steps("strides", strides)?, dilations, padding })
    }
}

/// Every window of `x [b, space.., c]`, as `[b, positions.., cells, c]`.
/// Cells in the padding hold `filler`, or without one the nearest cell that is inside.
pub(super) fn patches<'a>(x: Term<'a>, window: &Window, cells: &[Term<'a>], filler: Option<Term<'a>>) -> Term<'a> {
    let (axes, mut y) = (cells.len(), x);
    for axis in (0..axes).rev() {
        let (size, stride) = (x.size(axis + 1), window.strides[axis]);
        let reach = (cells[axis] - 1) * window.dilations[axis] + 1;
        let (before, positions) = match &window.padding {
            Padding::Same => {
                let positions = (size + (stride - 1)) / stride;
                (((positions - 1) * stride + reach - size).max(0) / 2, positions)
            }
            Padding::Explicit(pads) => {
                (size.number(pads[axis][0]), (size + pads[axis][0] + pads[axis][1] - reach + stride) / stride)
            }
        };
        let places = (positions.iota() * stride - before).trailing(1) + cells[axis].iota() * window.dilations[axis];
        y = match filler {
            Some(filler) => y.pad(axis + 1, x.int(1), x.int(1), filler).gather(places.max(-1).min(size) + 1, axis + 1),
            None => y.gather(places.max(0).min(size - 1), axis + 1),
        };
    }
    let y = y.transpose(
        [0].into_iter().chain((1..=2 * axes).step_by(2)).chain((2..=2 * axes).step_by(2)).chain([2 * axes + 1]),
    );
    let (shape, first) = (y.shape(), axes as i64 + 1);
    y.reshape(&[shape.part(0, first), shape.part(first, -1).product(), x.size(axes + 1)])
}
