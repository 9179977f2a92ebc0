//! A feed whose examples come from several files or requests. None of them is ever left out.

use std::collections::HashMap;

use itertools::Itertools;
use tfport_ir::{Diagnostic, Dim, Result, bail};
use tfport_tensor::{DType, Tensor};

use crate::Feed;
use crate::bind::bare;
use crate::feed::{Entry, UNNAMED};

const ONE_BY_ONE: &str = "give each request or file by itself";

/// Gathers feeds into one.
#[derive(Default)]
pub(crate) struct Joiner {
    feed: Feed,
    /// By name without `:0`.
    known: HashMap<String, Known>,
}

struct Known {
    position: usize,
    /// The positions of all the inputs that first came with this one.
    companions: std::ops::Range<usize>,
}

impl Joiner {
    pub fn add(&mut self, more: Feed) -> Result<()> {
        if let (Some(first), Some(other)) = (&self.feed.signature_name, &more.signature_name)
            && first != other
        {
            return Err(Diagnostic::new(format_args!("the feed asks for both the signatures `{first}` and `{other}`"))
                .with_help("keep the requests of each signature in a file of their own"));
        }
        self.feed.signature_name = self.feed.signature_name.take().or(more.signature_name);
        let Some((repeated, known)) = more.entries.keys().find_map(|name| Some((name, self.known.get(bare(name))?)))
        else {
            let companions = self.feed.entries.len()..self.feed.entries.len() + more.entries.len();
            for (position, name) in companions.clone().zip(more.entries.keys()) {
                self.known.insert(bare(name).into(), Known { position, companions: companions.clone() });
            }
            self.feed.entries.extend(more.entries);
            return Ok(());
        };
        let positions = more.entries.keys().filter_map(|name| Some(self.known.get(bare(name))?.position)).collect_vec();
        if positions.len() < more.entries.len() || !positions.iter().copied().sorted().eq(known.companions.clone()) {
            let repeated = if repeated == UNNAMED { "an input without a name".into() } else { format!("`{repeated}`") };
            return Err(Diagnostic::new(format_args!("{repeated} is given twice, with different other inputs"))
                .with_help("further examples need all the same inputs, and further inputs need other names"));
        }
        for (position, entry) in positions.into_iter().zip(more.entries.into_values()) {
            let earlier = &mut self.feed.entries[position];
            let mut parts = std::mem::replace(earlier, Entry::Parts(Vec::new())).into_parts();
            parts.extend(entry.into_parts());
            *earlier = Entry::Parts(parts);
        }
        Ok(())
    }

    pub fn finish(self) -> Feed {
        self.feed
    }
}

impl Entry {
    fn into_parts(self) -> Vec<Self> {
        if let Self::Parts(parts) = self { parts } else { vec![self] }
    }
}

impl Feed {
    /// Each file or request by itself, if there are several and each has all the inputs.
    #[doc(hidden)]
    pub fn parts(&self) -> Option<Vec<Self>> {
        let columns =
            self.entries.values().map(|entry| if let Entry::Parts(parts) = entry { Some(parts) } else { None });
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        let count = columns.iter().map(|parts| parts.len()).all_equal_value().ok()?;
        let part = |number: usize| Self {
            entries: self.entries.keys().cloned().zip(columns.iter().map(|parts| parts[number].clone())).collect(),
            signature_name: self.signature_name.clone(),
        };
        Some((0..count).map(part).collect())
    }

    /// Fails unless each part is a plain batch. Inputs of different lengths are the components of a ragged or sparse
    /// feature, which mean something else when they are put end to end.
    pub(crate) fn check_parts_are_batches(&self) -> Result<()> {
        let mut first = HashMap::new();
        for (name, entry) in &self.entries {
            let Entry::Parts(parts) = entry else { continue };
            let Some(rows) = parts.iter().map(rows).collect::<Option<Vec<_>>>() else { continue };
            let (other, expected) = first.entry(rows.len()).or_insert_with(|| (name, rows.clone()));
            if *expected != rows {
                let problem = format!("the feed's parts make no single batch: `{other}` and `{name}` differ in length");
                return Err(Diagnostic::new(problem).with_help(ONE_BY_ONE));
            }
        }
        Ok(())
    }
}

fn rows(part: &Entry) -> Option<usize> {
    match part {
        Entry::Typed(tensor) => tensor.shape().first().copied(),
        Entry::Untyped(crate::Data::List(items)) | Entry::Examples(crate::Data::List(items)) => Some(items.len()),
        Entry::Untyped(_) | Entry::Examples(_) | Entry::Parts(_) => None,
    }
}

pub(crate) fn typed(parts: &[Entry], dtype: DType, expected: Option<&[Dim]>) -> Result<Vec<Tensor>> {
    let typed = (1..).zip(parts).map(|(number, part)| {
        part.tensor(dtype, expected).map_err(|error| error.context(format_args!("part {number} of the feed")))
    });
    typed.collect()
}

/// The parts end to end. A scalar has no examples, so all must agree on it.
pub(crate) fn join(parts: &[Tensor]) -> Result<Tensor> {
    match parts {
        [] => bail!("the feed is empty"),
        [first, ..] if first.rank() == 0 && parts.iter().all_equal() => Ok(first.clone()),
        _ => Tensor::concat_rows(parts).map_err(|_| {
            Diagnostic::new("the feed's parts make no single batch: they differ in their sizes, or in a scalar")
                .with_help(ONE_BY_ONE)
        }),
    }
}
