//! From a feed for the original model to Vespa's features, one example at a time.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tfport_ir::{bail, ensure};
use tfport_model::{Error, Feed, Outputs, Result};
use tfport_passes::unbatch::Part;
use tfport_tensor::Tensor;
use tfport_vespa::Encoder;

use crate::Manifest;
use crate::manifest::Entry;

/// One example's rank features, and their tensor literals.
type Features = Vec<(String, String)>;

/// What the first axis of one of the original's inputs stands for. An input without this is the same for all examples.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rows {
    /// One row per example.
    Examples,
    /// Row splits.
    Splits,
    /// The length of each example's row.
    Lengths,
    /// Sparse indices, whose first column is the example.
    Indices,
    /// One row per entry of these splits, lengths or indices.
    ValuesOf(String),
    /// The dense shape of these indices.
    ShapeOf(String),
}

impl Rows {
    /// The splits, lengths or indices that this is a part of.
    pub(super) fn owner(&self) -> Option<&String> {
        if let Self::ValuesOf(owner) | Self::ShapeOf(owner) = self { Some(owner) } else { None }
    }

    pub(super) fn of(part: Part, name: impl Fn(usize) -> String) -> Option<Self> {
        Some(match part {
            Part::Shared => return None,
            Part::Examples => Self::Examples,
            Part::Splits => Self::Splits,
            Part::Lengths => Self::Lengths,
            Part::Indices => Self::Indices,
            Part::Values(owner) => Self::ValuesOf(name(owner)),
            Part::Shape(owner) => Self::ShapeOf(name(owner)),
        })
    }
}

pub(super) fn encoder(entry: &Entry) -> Result<Encoder> {
    entry
        .vespa
        .encoding
        .as_ref()
        .ok_or_else(|| Error::new("the manifest does not say how an input is encoded"))?
        .encoder()
}

impl Manifest {
    /// For a Vespa package: each example of a feed for the original model, as features such as `query(x)` and their
    /// tensor literals.
    pub fn encode_examples(&self, feed: &Feed) -> Result<Vec<Vec<(String, String)>>> {
        let mut examples = Vec::new();
        self.encode_each_example(feed, &mut |features| {
            examples.push(features);
            Ok(())
        })?;
        Ok(examples)
    }

    /// As [`Manifest::encode_examples`], but hands each example to `take` and holds none.
    #[doc(hidden)]
    pub fn encode_each_example(&self, feed: &Feed, take: &mut dyn FnMut(Features) -> Result<()>) -> Result<()> {
        ensure!(self.takes_examples(), "only a Vespa package takes its examples one at a time");
        ensure!(
            self.document.vespa.retrieval.as_ref().is_none_or(|retrieval| retrieval.candidates.is_none()),
            "the model's candidates are documents now, so a feed makes only queries"
        );
        self.guard(feed)?;
        let encoders: Vec<_> = self.document.inputs.values().map(encoder).try_collect()?;
        let mut stored = self.item_model()?.map(|model| (model.session(), model));
        split(&self.document.source.inputs, &self.given(feed)?, &mut |example| {
            let computed = self.preprocess(&example)?;
            let stored = stored.as_mut().map(|(session, model)| {
                let inputs = model.inputs().iter().map(|port| Ok((port.name(), example.get(port.name())?.clone())));
                session.run(&inputs.collect::<Result<Feed>>()?)
            });
            let stored = stored.transpose()?;
            let features = self.document.inputs.iter().zip(&encoders).map(|((feature, entry), encoder)| {
                let tensor = match (&entry.input, &entry.tensor, entry.vespa.stored.as_ref().zip(stored.as_ref())) {
                    (Some(input), ..) => example.get(input)?,
                    (_, Some(tensor), _) => computed.get(tensor)?,
                    (.., Some((tensor, stored))) => stored.get(tensor)?,
                    _ => bail!("the manifest does not say where `{feature}` comes from"),
                };
                Ok((
                    feature.clone(),
                    encoder.literal(tensor).map_err(|error| error.context(format_args!("`{feature}`")))?,
                ))
            });
            take(features.collect::<Result<_>>()?)
        })
    }
}

fn count_examples(inputs: &IndexMap<String, Entry>, given: &Outputs) -> Result<usize> {
    let mut counts = Vec::new();
    for (name, entry) in inputs {
        let (tensor, rows) = (given.get(name)?, given.get(name)?.shape().first().copied().unwrap_or(0));
        match entry.vespa.rows {
            Some(Rows::Examples | Rows::Lengths) => counts.push((name, rows)),
            Some(Rows::Splits) => counts.push((name, rows.saturating_sub(1))),
            Some(Rows::ShapeOf(_)) => {
                counts.push((name, tensor.to_i64s()?.first().map_or(0, |&rows| rows.max(0) as usize)))
            }
            _ => {}
        }
    }
    match counts.iter().map(|(_, count)| *count).all_equal_value() {
        Ok(count) => Ok(count),
        Err(Some(_)) => bail!(
            "the inputs have different numbers of examples: {}",
            counts.iter().map(|(name, count)| format!("`{name}` {count}")).join(", ")
        ),
        Err(None) => {
            let indices = inputs.iter().filter(|(_, entry)| entry.vespa.rows == Some(Rows::Indices));
            let rows: Vec<_> =
                indices.map(|(name, _)| examples_of_entries(given.get(name)?)).flatten_ok().try_collect()?;
            Ok(rows.into_iter().max().map_or(1, |last| last.max(0) as usize + 1))
        }
    }
}

fn examples_of_entries(indices: &Tensor) -> Result<Vec<i64>> {
    Ok(indices.to_i64s()?.into_iter().step_by(indices.shape().get(1).map_or(1, |&width| width.max(1))).collect())
}

/// For each example, which entries of a ragged or sparse feature are its own.
fn entries(name: &str, rows: &Rows, tensor: &Tensor, count: usize) -> Result<Vec<Vec<usize>>> {
    if *rows == Rows::Splits {
        let splits = tensor.to_i64s()?;
        ensure!(
            splits.first() == Some(&0) && splits.is_sorted(),
            "the row splits `{name}` must start at 0 and be sorted"
        );
        return Ok(splits.iter().tuple_windows().map(|(&start, &end)| vec![start as usize, end as usize]).collect());
    }
    if *rows == Rows::Lengths {
        let lengths: Option<Vec<_>> =
            tensor.to_i64s()?.into_iter().map(|length| usize::try_from(length).ok()).collect();
        let Some(lengths) = lengths else { bail!("the row lengths `{name}` cannot be negative") };
        let range = |end: &mut usize, length| Some(vec![std::mem::replace(end, end.saturating_add(length)), *end]);
        return Ok(lengths.into_iter().scan(0, range).collect());
    }
    let mut own = vec![Vec::new(); count];
    for (entry, example) in examples_of_entries(tensor)?.into_iter().enumerate() {
        let Some(own) = own.get_mut(example as usize) else {
            bail!("`{name}` has an entry for example {example} of {count}")
        };
        own.push(entry);
    }
    Ok(own)
}

/// Hands each example to `take`, as a batch of one.
pub(super) fn split(
    inputs: &IndexMap<String, Entry>,
    given: &Outputs,
    take: &mut dyn FnMut(Outputs) -> Result<()>,
) -> Result<()> {
    /// A dense shape can claim any number of examples in a few bytes.
    const MAX_EXAMPLES: usize = 1 << 24;
    let count = count_examples(inputs, given)?;
    ensure!(count <= MAX_EXAMPLES, "the feed has more than {MAX_EXAMPLES} examples");
    let mut owners = IndexMap::new();
    for (name, entry) in inputs {
        if let Some(rows @ (Rows::Splits | Rows::Lengths | Rows::Indices)) = &entry.vespa.rows {
            let mut own = entries(name, rows, given.get(name)?, count)?;
            if entry.vespa.sorted && *rows == Rows::Indices {
                let cells = given.get(name)?.to_i64s()?;
                let width = given.get(name)?.shape().get(1).copied().unwrap_or(1);
                own.iter_mut().for_each(|own| own.sort_by_key(|&entry| &cells[entry * width..][..width]));
            }
            owners.insert(name, (rows, own));
        }
    }
    let part = |name: &String, rows: &Rows, tensor: &Tensor, example: usize| {
        let with = |tensor: &Tensor, values: &[i64]| {
            Ok::<_, Error>(Tensor::from_i64s(tensor.dtype(), tensor.shape(), values)?)
        };
        let owner = if let Rows::ValuesOf(owner) = rows { owner } else { name };
        let own = owners.get(owner).map(|(kind, entries)| (*kind != &Rows::Indices, &entries[example][..]));
        let has_rows = |end: usize| tensor.shape().first() >= Some(&end);
        match (rows, own) {
            (Rows::Examples | Rows::Lengths, _) => Ok(tensor.take_rows(&[example])?),
            (Rows::ShapeOf(_), _) => with(tensor, &[&[1], &tensor.to_i64s()?[1..]].concat()),
            (Rows::Splits, Some((_, &[start, end]))) => {
                Ok(Tensor::from_i64s(tensor.dtype(), &[2], &[0, (end - start) as i64])?)
            }
            (Rows::Indices, Some((_, own))) => {
                let indices = tensor.take_rows(own)?;
                let mut cells = indices.to_i64s()?;
                cells
                    .iter_mut()
                    .step_by(indices.len() / own.len().max(1) + usize::from(own.is_empty()))
                    .for_each(|example| *example = 0);
                with(&indices, &cells)
            }
            (_, Some((true, &[start, end]))) if has_rows(end) => Ok(tensor.take_rows(&(start..end).collect_vec())?),
            (_, Some((false, own))) if has_rows(own.iter().max().map_or(0, |last| last + 1)) => {
                Ok(tensor.take_rows(own)?)
            }
            _ => bail!("`{name}` has fewer values than `{owner}` needs"),
        }
    };
    let example = |example: usize| {
        let tensors = inputs.iter().map(|(name, entry)| {
            let whole = given.get(name)?;
            Ok((
                name.clone(),
                entry.vespa.rows.as_ref().map_or_else(|| Ok(whole.clone()), |rows| part(name, rows, whole, example))?,
            ))
        });
        tensors.collect::<Result<_>>()
    };
    (0..count).try_for_each(|number| take(example(number)?))
}
