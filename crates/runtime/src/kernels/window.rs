//! Convolutions and pooling, over one to three spatial axes.

use std::borrow::Cow;

use tfport_compute::{self as compute, WindowAxis, WinogradFilter};
use tfport_ir::op::{Padding, Pool, Reduce, Unary, Window};
use tfport_tensor::{DType, Sizes, Tensor};

use super::linear::{Finish, Packing, load};
use super::number::{Number, identity, narrow, widen, with_wide};
use super::{Cache, Call, joined, linear, product};
use crate::error::{Result, bail, ensure};
use crate::memory::Memory;

/// The batch, the spatial sizes and the channels.
fn image(shape: &[usize]) -> Result<(usize, &[usize], usize)> {
    match shape {
        [batch, space @ .., channels] if (1..=3).contains(&space.len()) => Ok((*batch, space, *channels)),
        _ => bail!("shape {shape:?} is not a batch of images with 1 to 3 spatial axes"),
    }
}

/// How a filter of `sizes` slides over `space`, and the spatial sizes of the result.
fn slide(window: &Window, space: &[usize], sizes: &[usize]) -> Result<(compute::Window, Sizes)> {
    ensure!(
        sizes.len() == space.len() && window.strides.len() == space.len(),
        "a window of {sizes:?} does not fit {space:?}"
    );
    let mut axes = [WindowAxis::UNIT; 3];
    let used = &mut axes[3 - space.len()..];
    for (index, axis) in used.iter_mut().enumerate() {
        let (input, size, stride, dilation) =
            (space[index], sizes[index], window.strides[index], window.dilations[index]);
        let sane = [size, stride, dilation].iter().all(|value| (1..1 << 31).contains(value));
        ensure!(sane, "a window's sizes, strides and dilations must be from 1 to 2^31 - 1");
        let [before, after] = window.pads(index, input, size);
        let reach = input.saturating_add(before).saturating_add(after).saturating_add(stride);
        let cells = (size - 1) * dilation + 1;
        // TensorFlow's division rounds towards zero, so a window that is just too large has no positions.
        ensure!(cells < reach.saturating_add(stride), "a window of {sizes:?} does not fit {space:?}");
        let room = reach.saturating_sub(cells);
        *axis = WindowAxis {
            input,
            output: if input == 0 && window.padding == Padding::Same { 0 } else { room / stride },
            size,
            stride,
            dilation,
            before,
        };
    }
    let outputs = used.iter().map(|axis| axis.output).collect();
    Ok((compute::Window(axes), outputs))
}

/// How a filter meets a batch of images.
pub(super) struct Geometry {
    pub window: compute::Window,
    pub channels: usize,
    pub outputs: usize,
    groups: usize,
    /// The result's.
    pub shape: Sizes,
}

impl Geometry {
    pub(super) fn new(x: &[usize], filter: &[usize], window: &Window, groups: usize) -> Result<Self> {
        let (batch, space, channels) = image(x)?;
        let (sizes, &[depth, outputs]) = filter.split_last_chunk().unwrap_or((&[], &[0, 0]));
        let fits = groups > 0 && Some(channels) == depth.checked_mul(groups) && outputs % groups == 0;
        ensure!(fits, "a filter of {filter:?} in {groups} groups does not fit shape {x:?}");
        let (window, result_space) = slide(window, space, sizes)?;
        Ok(Self { window, channels, outputs, groups, shape: joined(&[&[batch], &result_space, &[outputs]]) })
    }

    pub(super) fn is_depthwise(&self) -> bool {
        self.channels == self.groups && self.outputs == self.groups
    }

    pub(super) fn packing(&self) -> Packing {
        let Self { window, channels, outputs, groups, .. } = *self;
        Packing { shape: [window.taps() * (channels / groups), outputs / groups], strides: [outputs, 1], groups }
    }
}

/// A filter that is constant, and so is loaded only once.
pub(super) fn constant_filter<'a>(memory: &mut Memory, call: Call<'a>) -> Result<&'a Tensor> {
    let loaded = call.cache.filter.get_or_init(|| load(memory, call.source(1).0).map(|all| all.into_owned().into()));
    loaded.as_deref().map_err(Clone::clone)
}

pub(super) fn convolve(
    memory: &mut Memory,
    call: Call<'_>,
    window: &Window,
    groups: usize,
    activation: Option<Unary>,
) -> Result<Tensor> {
    let (x, filter) = (call.inputs[0], call.source(1).0);
    let geometry = Geometry::new(x.shape(), filter.shape(), window, groups)?;
    let Geometry { window, channels, outputs, ref shape, .. } = geometry;
    let depth = channels / groups;
    let (finish, input) = (Finish::new(memory, call, shape, activation)?, widen(memory, x)?);
    let mut buffer = memory.buffer(input.dtype(), shape)?;
    match input.as_slice::<f32>() {
        Ok(input) if geometry.is_depthwise() => {
            let filter = match call.in_place {
                Some(_) => Cow::Borrowed(constant_filter(memory, call)?),
                None => load(memory, filter)?,
            };
            compute::convolve_depthwise(
                &window,
                input,
                channels,
                filter.as_slice()?,
                finish.epilogue()?,
                buffer.slice(),
            );
        }
        Ok(input) => {
            let epilogue = finish.epilogue()?;
            let has_short_cut =
                call.in_place.is_some() && groups == 1 && WinogradFilter::suits(&window, depth, outputs);
            let prepare =
                || WinogradFilter::new(load(memory, filter).ok()?.as_slice().ok()?, depth, outputs).map(Box::new);
            let short_cut = has_short_cut.then(|| call.cache.winograd.get_or_init(prepare).as_deref()).flatten();
            if !short_cut.is_some_and(|filter| filter.convolve(&window, input, epilogue, buffer.slice())) {
                geometry.packing().with(memory, call, &mut |packed| {
                    compute::convolve(&window, input, channels, packed, epilogue, buffer.slice());
                })?;
            }
        }
        Err(_) => {
            let filter = load(memory, filter)?;
            with_wide!(x.dtype(), T => {
                plain_convolve::<T>(&window, [input.as_slice()?, filter.as_slice()?], [groups, depth, outputs], buffer.slice());
                Ok(())
            })?;
        }
    }
    finish.apply(memory, buffer.finish(), x.dtype())
}

fn plain_convolve<T: Number>(
    window: &compute::Window,
    [input, filter]: [&[T]; 2],
    [groups, depth, outputs]: [usize; 3],
    out: &mut [T],
) {
    out.fill(T::default());
    for (pixel, out) in out.chunks_exact_mut(outputs.max(1)).enumerate() {
        let mut taps = filter.chunks_exact((depth * outputs).max(1));
        window.for_each_tap(pixel, |source| {
            let Some((weights, source)) = taps.next().zip(source) else { return };
            for (at, &weight) in weights.iter().enumerate() {
                let (k, output) = (at / outputs, at % outputs);
                out[output] =
                    out[output].plus(weight.times(input[(source * groups + output / (outputs / groups)) * depth + k]));
            }
        });
    }
}

/// Multiplies each pixel of `y` by the whole filter, and adds the patches where the forward convolution read them.
pub(super) fn convolve_transposed(
    memory: &mut Memory,
    y: &Tensor,
    filter: &Tensor,
    space: &[usize],
    window: &Window,
) -> Result<Tensor> {
    let (batch, y_space, _) = image(y.shape())?;
    let (sizes, &[channels, outputs]) = filter.shape().split_last_chunk().unwrap_or((&[], &[0, 0]));
    let (window, expected) = slide(window, space, sizes)?;
    ensure!(expected[..] == *y_space, "a convolution of {space:?} gives {expected:?}, not {y_space:?}");
    let inputs = [&*widen(memory, y)?, &widen(memory, filter)?.reshape(&[product(sizes) * channels, outputs])?];
    let call = Call { inputs: &inputs, in_place: None, constant: &|_| false, cache: &Cache::default() };
    let patches = linear::matmul(memory, call, [false, true])?;
    let result = with_wide!(y.dtype(), T => memory.filled::<T>(&joined(&[&[batch], space, &[channels]]), |out| {
        let patches = patches.as_slice::<T>()?;
        let image_length = product(space) * channels;
        let pixels = product(y_space);
        compute::threads::for_rows(out, image_length, patches.len() / 4, &|first, out| {
            out.fill(T::default());
            let mut rows = patches[first * pixels * window.taps() * channels..].chunks_exact(channels);
            for pixel in 0..out.len() / image_length * pixels {
                window.for_each_tap(pixel, |target| {
                    if let Some((row, target)) = rows.next().zip(target) {
                        out[target * channels..].iter_mut().zip(row).for_each(|(out, &value)| *out = out.plus(value));
                    }
                });
            }
        });
        Ok(())
    }))?;
    memory.recycle(patches);
    narrow(memory, result, y.dtype())
}

pub(super) fn pool(memory: &mut Memory, x: &Tensor, pool: Pool, sizes: &[usize], window: &Window) -> Result<Tensor> {
    let (batch, space, channels) = image(x.shape())?;
    let ((window, result_space), input) = (slide(window, space, sizes)?, widen(memory, x)?);
    // Padding is walked too, so a window's size must be bounded though no tensor has it.
    memory.admit_shape(sizes, size_of::<usize>())?;
    let mut buffer = memory.buffer(input.dtype(), &joined(&[&[batch], &result_space, &[channels]]))?;
    if x.dtype() == DType::F32 {
        let kernel = if pool == Pool::Max { compute::max_pool } else { compute::average_pool };
        kernel(&window, input.as_slice()?, channels, buffer.slice());
        return Ok(buffer.finish());
    }
    with_wide!(x.dtype(), T => {
        let start = identity(if pool == Pool::Max { Reduce::Max } else { Reduce::Sum }, x.dtype(), true);
        plain_pool::<T>(&window, input.as_slice()?, channels, (pool, start), buffer.slice());
        Ok(())
    })?;
    narrow(memory, buffer.finish(), x.dtype())
}

fn plain_pool<T: Number>(
    window: &compute::Window,
    input: &[T],
    channels: usize,
    (pool, start): (Pool, T),
    out: &mut [T],
) {
    out.fill(start);
    for (pixel, out) in out.chunks_exact_mut(channels.max(1)).enumerate() {
        let mut count = 0;
        window.for_each_tap(pixel, |source| {
            let Some(source) = source else { return };
            count += 1;
            for (out, &value) in out.iter_mut().zip(&input[source * channels..]) {
                *out = if pool == Pool::Max { out.most(value) } else { out.plus(value) };
            }
        });
        if pool == Pool::Average {
            out.iter_mut().for_each(|sum| *sum = sum.over(T::from_i64(count)));
        }
    }
}
