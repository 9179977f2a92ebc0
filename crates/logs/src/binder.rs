//! Which column fills which input, and the feeds that some rows make.

use std::collections::HashMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_feed::{Column, Feed, Padding, UNNAMED, bare};
use tfport_ir::op::{Feature, FeatureKind};
use tfport_ir::{Diagnostic, Dim, ErrorKind, Port, Result, bail, ensure, listed};
use tfport_passes::unbatch::Part;
use tfport_tensor::{DType, Strings, Tensor};

use crate::batch::Batch;
use crate::cells::{Cells, Nesting};
use crate::serialise;
use crate::stream::Group;
use crate::wants::{Cuts, Input, Wants};

/// What a log has, as far as its start shows.
pub(crate) struct Offer<'a> {
    pub columns: &'a [String],
    /// A model may have thousands of inputs, each of which looks for its column.
    by_bare_name: HashMap<&'a str, Vec<&'a String>>,
    /// Whether other columns may show later.
    pub has_loose_rows: bool,
    /// By column, what to pad its lists with.
    pub pads: &'a [(String, String)],
}

impl<'a> Offer<'a> {
    pub fn new(columns: &'a [String], has_loose_rows: bool, pads: &'a [(String, String)]) -> Self {
        let by_bare_name = columns.iter().into_group_map_by(|column| bare(column));
        Self { columns, by_bare_name, has_loose_rows, pads }
    }

    fn find(&self, name: &str) -> Option<String> {
        let spellings = self.by_bare_name.get(bare(name))?;
        spellings.iter().copied().find_or_first(|column| *column == name).cloned()
    }

    pub fn lacks(&self, what: impl std::fmt::Display) -> Diagnostic {
        let named = self.columns.iter().filter(|name| *name != UNNAMED);
        Diagnostic::new(format_args!("there is no column {what}"))
            .with_help(format_args!("the columns are {}", listed(named)))
            .with_kind(ErrorKind::Feed)
    }

    /// Ids and words are padded as TensorFlow pads them. A short list of floats is more often a fault.
    fn filler(&self, column: &str, dtype: DType) -> Result<Option<Tensor>> {
        let Some((_, text)) = self.pads.iter().find(|(name, _)| bare(name) == bare(column)) else {
            return Ok((!dtype.is_float()).then(|| Tensor::zeros(dtype, &[1])).transpose()?);
        };
        let value = Cells::fields(Strings::from_iter([text.as_bytes()])).column(dtype, Nesting::Single);
        let value = value.and_then(|value| value.dense(&Padding { widths: &[], filler: None }));
        value.map(Some).map_err(|error| error.context(format_args!("--pad {column}")))
    }
}

/// Fills a model's inputs from batches.
pub(crate) struct Binder<'a> {
    wants: &'a Wants,
    sources: Vec<Source>,
    fillings: Vec<Filling>,
    /// The features that no column gives, so that the model's defaults stand in.
    pub defaulted: Vec<String>,
}

/// A column, as one input reads it.
struct Source {
    name: String,
    dtype: DType,
    nesting: Nesting,
    /// Whether rows of different lengths must run apart, since padding could change their answers.
    length_matters: bool,
}

/// How one input is made. The numbers are those of sources.
enum Filling {
    Dense {
        source: usize,
        filler: Option<Tensor>,
    },
    /// The same value in each row, or all the rows of a batch of fixed size.
    Fixed {
        source: usize,
        filler: Option<Tensor>,
    },
    /// The values of a feature, whose lists must be as long as those of `first`.
    Entries {
        source: usize,
        first: usize,
    },
    /// The splits, lengths, indices or shape of a feature.
    Structure {
        source: usize,
    },
    Examples(Vec<(Feature, usize)>),
}

fn sizes(port: &Port) -> Option<Vec<Option<usize>>> {
    port.shape.as_ref().map(|dims| dims.iter().map(Dim::size).collect())
}

impl<'a> Binder<'a> {
    pub fn new(wants: &'a Wants, offer: &Offer<'_>) -> Result<Self> {
        let mut binder = Self { wants, sources: Vec::new(), fillings: Vec::new(), defaulted: Vec::new() };
        let mut features = FxHashMap::default();
        let mut fillings = vec![];
        let is_structure =
            |input: &Input| matches!(input.part, Part::Splits | Part::Lengths | Part::Indices | Part::Shape(_));
        // A feature's structure follows from its values, so those come first.
        for (position, input) in wants.inputs.iter().enumerate().sorted_by_key(|(_, input)| is_structure(input)) {
            fillings.push((position, binder.filling(position, input, offer, &mut features)));
        }
        let (fillings, problems): (Vec<_>, Vec<_>) = fillings
            .into_iter()
            .sorted_by_key(|(position, _)| *position)
            .map(|(_, filling)| filling)
            .partition_result();
        binder.fillings = fillings;
        Diagnostic::all(problems.into_iter().unique_by(|problem| problem.message().to_owned())).map_or(Ok(binder), Err)
    }

    fn add(&mut self, source: Source) -> usize {
        self.sources.push(source);
        self.sources.len() - 1
    }

    /// `features` has the first source of each feature, by the input that gives its structure.
    fn filling(
        &mut self,
        position: usize,
        input: &Input,
        offer: &Offer<'_>,
        features: &mut FxHashMap<usize, usize>,
    ) -> Result<Filling> {
        let owner = match input.part {
            Part::Examples | Part::Shared => return self.whole_input(input, offer),
            Part::Values(owner) | Part::Shape(owner) => owner,
            Part::Splits | Part::Lengths | Part::Indices => position,
        };
        let own_name = offer.find(&input.port.name).filter(|_| matches!(input.part, Part::Values(_)));
        let key = self.feature_key(owner);
        let comes_later = (offer.has_loose_rows && offer.find(UNNAMED).is_some()).then(|| key.clone());
        let name = own_name.or_else(|| offer.find(&key)).or(comes_later);
        if !matches!(input.part, Part::Values(_)) {
            let source =
                *features.get(&owner).ok_or_else(|| offer.lacks(format_args!("`{key}`, with a list for each row")))?;
            self.sources[source].length_matters |= matches!(input.part, Part::Shape(_)) && input.width_matters;
            return Ok(Filling::Structure { source });
        }
        let name = name.ok_or_else(|| offer.lacks(format_args!("`{key}`, with a list for each row")))?;
        let source = self.add(Source { name, dtype: input.port.dtype, nesting: Nesting::Lists, length_matters: false });
        Ok(Filling::Entries { source, first: *features.entry(owner).or_insert(source) })
    }

    /// What the names of a feature's inputs share: `tags` for `tags/values` and `tags/row_splits`, or `tags` and `tags_1`.
    fn feature_key(&self, owner: usize) -> String {
        let inputs = &self.wants.inputs;
        let own = bare(&inputs[owner].port.name);
        let Some(values) = inputs.iter().find(|input| input.part == Part::Values(owner)) else { return own.into() };
        let values = bare(&values.port.name);
        let ends_word = |name: &str, end: usize| name[end..].chars().next().is_none_or(|next| "/_.-".contains(next));
        let shares = |&end: &usize| {
            own.is_char_boundary(end)
                && values.starts_with(&own[..end])
                && ends_word(own, end)
                && ends_word(values, end)
        };
        (1..=own.len()).rfind(shares).map_or(values, |end| &own[..end]).into()
    }

    fn whole_input(&mut self, input: &Input, offer: &Offer<'_>) -> Result<Filling> {
        let port = &input.port;
        let unnamed = offer.find(UNNAMED).filter(|_| self.wants.inputs.len() == 1);
        let named = offer.find(&port.name);
        let name = if input.features.is_empty() { named.or(unnamed) } else { unnamed.or(named) };
        let Some(name) = name else {
            return match input.features[..] {
                [] => Err(offer.lacks(format_args!("for input `{}`", port.name))),
                _ => self.examples(input, offer),
            };
        };
        let sizes = sizes(port);
        let has_rows = input.part == Part::Examples || matches!(self.wants.cuts, Cuts::EachRow);
        let is_single =
            sizes.as_ref().is_some_and(|sizes| sizes.iter().skip(has_rows.into()).all(|size| *size == Some(1)));
        let is_open = sizes.as_ref().is_none_or(|sizes| sizes.iter().skip(1).any(Option::is_none));
        let is_padded = sizes.as_ref().is_none_or(|sizes| sizes.len() > 1 && !is_single);
        let filler = offer.filler(&name, port.dtype)?.filter(|_| is_padded);
        let nesting = if is_single || sizes.is_none() { Nesting::Single } else { Nesting::Lists };
        let source = self.add(Source { name, dtype: port.dtype, nesting, length_matters: is_open });
        Ok(if input.part == Part::Examples {
            Filling::Dense { source, filler }
        } else {
            Filling::Fixed { source, filler }
        })
    }

    fn examples(&mut self, input: &Input, offer: &Offer<'_>) -> Result<Filling> {
        let key = |feature: &Feature| String::from_utf8_lossy(&feature.key).into_owned();
        let (found, absent): (Vec<_>, Vec<_>) =
            input.features.iter().partition(|feature| offer.find(&key(feature)).is_some());
        if found.is_empty() {
            let keys = listed(absent.into_iter().map(key));
            return Err(offer.lacks(format_args!("for input `{}`, or for any of its features {keys}", input.port.name)));
        }
        if !offer.has_loose_rows {
            self.defaulted.extend(absent.iter().map(|feature| key(feature)));
        }
        let read = found.into_iter().chain(absent.into_iter().filter(|_| offer.has_loose_rows)).map(|feature| {
            let source =
                Source { name: key(feature), dtype: feature.dtype, nesting: Nesting::Lists, length_matters: false };
            let is_single =
                matches!(&feature.kind, FeatureKind::Dense { shape } if shape.iter().all(|&size| size == 1));
            (
                feature.clone(),
                self.add(Source { nesting: if is_single { Nesting::Optional } else { Nesting::Lists }, ..source }),
            )
        });
        Ok(Filling::Examples(read.collect()))
    }

    pub fn columns(&self) -> impl Iterator<Item = &String> {
        self.sources.iter().map(|source| &source.name)
    }

    /// The feeds for a batch. Rows of different lengths get a feed each unless the model takes all rows at once, so that
    /// no answer depends on its neighbours through padding.
    pub fn bind(&self, batch: &Batch, is_whole: bool) -> Result<Vec<Group>> {
        let read = |source: &Source| {
            let column = batch.cells(&source.name).column(source.dtype, source.nesting);
            column.map_err(|error| source.blame(error))
        };
        let columns: Vec<_> = self.sources.iter().map(read).try_collect()?;
        let groups = match self.wants.cuts {
            Cuts::EachRow => (0..batch.rows).map(|row| vec![row]).collect(),
            _ if is_whole => Vec::new(),
            Cuts::Anywhere | Cuts::Nowhere(_) => self.by_lengths(&columns, batch.rows),
        };
        if groups.len() < 2 {
            return Ok(vec![Group { rows: None, feed: self.feed(&columns, batch.rows)? }]);
        }
        let group = |rows: Vec<usize>| {
            let own: Vec<_> = columns.iter().map(|column| column.take(&rows)).try_collect()?;
            Ok(Group { feed: self.feed(&own, rows.len())?, rows: Some(rows) })
        };
        groups.into_iter().map(group).collect()
    }

    fn by_lengths(&self, columns: &[Column], rows: usize) -> Vec<Vec<usize>> {
        let telling = columns
            .iter()
            .zip(&self.sources)
            .filter(|(column, source)| source.length_matters && !column.levels().is_empty());
        let telling = telling.map(|(column, _)| column).collect_vec();
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut numbers = FxHashMap::<Vec<usize>, usize>::default();
        let mut lengths = Vec::new();
        for row in (0..rows).filter(|_| !telling.is_empty()) {
            lengths.clear();
            lengths.extend(telling.iter().flat_map(|column| column.extents(row)));
            match numbers.get(&lengths) {
                Some(&number) => groups[number].push(row),
                None => {
                    numbers.insert(lengths.clone(), groups.len());
                    groups.push(vec![row]);
                }
            }
        }
        groups
    }

    fn feed(&self, columns: &[Column], rows: usize) -> Result<Feed> {
        let mut feed = Feed::new();
        for (input, filling) in self.wants.inputs.iter().zip(&self.fillings) {
            let (source, tensor) = match *filling {
                Filling::Dense { source, ref filler } => {
                    (source, dense(&columns[source], &input.port, filler.as_ref()))
                }
                Filling::Fixed { source, ref filler } => {
                    (source, fixed(&columns[source], &input.port, filler.as_ref()))
                }
                Filling::Entries { source, first } => (source, self.entries(input, &columns[source], &columns[first])),
                Filling::Structure { source } => (source, self.structure(input, &columns[source])),
                Filling::Examples(ref features) => {
                    let features = features.iter().map(|(feature, source)| (feature, &columns[*source])).collect_vec();
                    let examples = Column::of_tensor(&serialise::examples(&features, rows)?);
                    let shaped = if input.part == Part::Examples { dense } else { fixed };
                    feed.insert(&input.port.name, shaped(&examples, &input.port, None)?);
                    continue;
                }
            };
            feed.insert(&input.port.name, tensor.map_err(|error| self.sources[source].blame(error))?);
        }
        Ok(feed)
    }

    fn entries(&self, input: &Input, column: &Column, first: &Column) -> Result<Tensor> {
        let is_aligned = std::ptr::eq(column, first) || column.splits() == first.splits();
        ensure!(is_aligned, "its list is not as long as that of the feature's other column");
        match input.part {
            Part::Values(owner) if self.wants.inputs[owner].part == Part::Indices => Ok(column.values().clone()),
            _ => column.entries(sizes(&input.port).unwrap_or_default().get(1..).unwrap_or_default()),
        }
    }

    fn structure(&self, input: &Input, column: &Column) -> Result<Tensor> {
        let rank = |indices: &Input| sizes(&indices.port).and_then(|sizes| *sizes.get(1)?).unwrap_or(2);
        match input.part {
            Part::Indices => column.sparse(rank(input)).map(|[indices, _]| indices),
            Part::Shape(owner) => column.sparse(rank(&self.wants.inputs[owner])).map(|[_, shape]| shape),
            Part::Lengths => Ok(Tensor::vector(column.splits().windows(2).map(|ends| ends[1] - ends[0]).collect())),
            Part::Splits => Ok(Tensor::vector(column.splits())),
            Part::Shared | Part::Examples | Part::Values(_) => unreachable!("these are no structure"),
        }
    }
}

impl Source {
    fn blame(&self, error: Diagnostic) -> Diagnostic {
        if self.name == UNNAMED { error } else { error.context(format_args!("column `{}`", self.name)) }
    }
}

fn dense(column: &Column, port: &Port, filler: Option<&Tensor>) -> Result<Tensor> {
    let widths = sizes(port).map_or_else(|| vec![None; column.levels().len()], |sizes| sizes[1..].to_vec());
    column.dense(&Padding { widths: &widths, filler })
}

fn fixed(column: &Column, port: &Port, filler: Option<&Tensor>) -> Result<Tensor> {
    let sizes = sizes(port).unwrap_or_default();
    let stacked = match sizes.first() {
        Some(&rows) if rows == Some(column.rows()) => Some(dense(column, port, filler)),
        _ => None,
    };
    if let Some(Ok(stacked)) = stacked {
        return Ok(stacked);
    }
    ensure!(column.rows() > 0, "there are no rows");
    let each = column.dense(&Padding { widths: &sizes, filler: None });
    let each = each.or_else(|error| match sizes.first() {
        Some(Some(1)) => dense(column, port, filler),
        Some(Some(rows)) if stacked.is_none() => bail!("the model takes {rows} rows, not {}", column.rows()),
        _ => Err(error),
    })?;
    let first = each.window(0, &each.shape()[1..]);
    let is_repeated = (0..each.len()).all(|at| each.element_bytes(at) == first.element_bytes(at % first.len()));
    ensure!(is_repeated, "input `{}` has no batch axis, so it must be the same in every row", port.name);
    Ok(if first.rank() < sizes.len() { first.reshape(&[&[1], first.shape()].concat())? } else { first })
}
