//! Runs a batch in shares. Each thread takes whole shares through the whole model, so even its smallest steps run side
//! by side, no thread waits for another between steps, and what one step writes is still in the cache for the next.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use itertools::Itertools;
use tfport_passes::unbatch::Part;
use tfport_runtime::{OneThread, Session, for_each_task, thread_limit};
use tfport_tensor::Tensor;

use super::tuner::Tuner;
use super::{Batches, Layout, columns, integers, rows};
use crate::{Model, Result};

/// What a session keeps for this.
#[derive(Default)]
pub(crate) struct Sharing {
    /// One for each power of two of a batch's size.
    tuners: Vec<Tuner>,
    /// One for each thread.
    sessions: Vec<Mutex<Session>>,
    checker: Option<Session>,
}

impl Sharing {
    /// The outputs for `inputs`. `whole` runs a batch that is not divided, and any that fails, to word the error.
    pub fn run(&mut self, model: &Model, whole: &mut Session, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        // The model is not analysed until a division is tried, so the longest input stands for the batch.
        let size = inputs.iter().map(rows).max().unwrap_or(1);
        if size <= 1 {
            return whole.run(&inputs);
        }
        let class = size.ilog2() as usize;
        if self.tuners.len() <= class {
            self.tuners.resize(class + 1, Tuner::default());
        }
        let start = Instant::now();
        let shares = self.tuners[class].shares();
        let divided = (shares > 1).then(|| self.divided(model, &inputs, shares));
        let outputs = divided.flatten().map_or_else(|| whole.run(&inputs), Ok)?;
        self.tuners[class].record(start.elapsed(), size, thread_limit());
        Ok(outputs)
    }

    /// `None` if the batch cannot be divided, or fails.
    pub fn divided(&mut self, model: &Model, inputs: &[Tensor], shares: usize) -> Option<Vec<Tensor>> {
        let batches = model.batches()?;
        let plan = model.plan().ok()?;
        if self.sessions.is_empty() {
            self.checker = batches.checker(model);
        }
        let count = self.sessions.len().max(thread_limit());
        self.sessions.resize_with(count, || Session::on(plan.clone(), Arc::new(OneThread)).into());

        let layout = batches.layout(inputs.to_vec(), self.checker.as_mut())?;
        let shares = shares.min(layout.examples);
        let examples = |share: usize| share * layout.examples / shares..(share + 1) * layout.examples / shares;
        let results = (0..shares).map(|_| OnceLock::new()).collect_vec();
        for_each_task(shares, &|share| {
            let session = self.sessions.iter().find_map(|session| session.try_lock().ok());
            let inputs = batches.share(&layout, examples(share));
            if let (Some(mut session), Ok(inputs)) = (session, inputs) {
                results[share].get_or_init(|| session.run(&inputs).ok());
            }
        });
        let results: Vec<Vec<Tensor>> =
            results.into_iter().map(|result| result.into_inner()?).collect::<Option<_>>()?;

        let output = |(index, &has_rows): (usize, &bool)| {
            let pieces = results.iter().map(|outputs| outputs[index].clone()).collect_vec();
            let is_whole = pieces.iter().enumerate().all(|(share, piece)| rows(piece) == examples(share).len());
            if has_rows { Tensor::concat_rows(&pieces).ok().filter(|_| is_whole) } else { pieces.into_iter().next() }
        };
        batches.has_rows.iter().enumerate().map(output).collect()
    }
}

impl Batches {
    /// The model's inputs for some of a batch's examples.
    fn share(&self, layout: &Layout, examples: Range<usize>) -> Result<Vec<Tensor>> {
        let entries = |owner: usize| entries_of(self.parts[owner], &layout.tensors[owner], examples.clone());
        let piece = |(input, tensor): (usize, &Tensor)| {
            let like = |numbers: &[i64], shape: &[usize]| Tensor::from_i64s(tensor.dtype(), shape, numbers);
            Ok(match self.parts[input] {
                Part::Shared => tensor.clone(),
                Part::Examples | Part::Lengths => some_rows(tensor, examples.clone()),
                Part::Values(owner) => some_rows(tensor, entries(owner)),
                Part::Splits => {
                    let splits = &integers(tensor)[examples.start..=examples.end];
                    like(&splits.iter().map(|split| split - splits[0]).collect_vec(), &[splits.len()])?
                }
                Part::Indices => {
                    let own = some_rows(tensor, entries(input));
                    let mut indices = integers(&own).into_owned();
                    indices.iter_mut().step_by(columns(tensor)).for_each(|example| *example -= examples.start as i64);
                    like(&indices, own.shape())?
                }
                Part::Shape(_) => like(&[&[examples.len() as i64], &integers(tensor)[1..]].concat(), tensor.shape())?,
            })
        };
        Ok(self.inputs(layout, layout.tensors.iter().enumerate().map(piece).collect::<Result<Vec<_>>>()?))
    }
}

pub(super) fn some_rows(tensor: &Tensor, rows: Range<usize>) -> Tensor {
    let row = &tensor.shape()[1..];
    tensor.window(rows.start * row.iter().product::<usize>(), &[&[rows.len()], row].concat())
}

/// Where the entries of `examples` lie, by a well-formed feature's splits, lengths or indices.
fn entries_of(part: Part, tensor: &Tensor, examples: Range<usize>) -> Range<usize> {
    let numbers = integers(tensor);
    let before = |example: usize| match part {
        Part::Splits => numbers[example] as usize,
        Part::Lengths => numbers[..example].iter().sum::<i64>() as usize,
        Part::Indices => numbers.chunks_exact(columns(tensor)).take_while(|index| index[0] < example as i64).count(),
        Part::Shared | Part::Examples | Part::Values(_) | Part::Shape(_) => example,
    };
    before(examples.start)..before(examples.end)
}
