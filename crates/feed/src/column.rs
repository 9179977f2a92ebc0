//! A value for each row, which may be a list of any length, and the tensors that such values make.

use std::ops::Range;

use itertools::Itertools;
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_tensor::{DType, Tensor, element_count};

use crate::{Data, text, typed};

/// Nested lists over flat values.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    /// Where each list starts, and where the last ends, outermost level first. A column of single values has no level.
    levels: Vec<Vec<usize>>,
    values: Tensor,
    /// A null row is held as an empty list.
    has_nulls: bool,
}

/// Lists that have been made equally long.
pub struct Padding<'a> {
    /// For each level of lists; `None` is the length of its longest.
    pub widths: &'a [Option<usize>],
    /// One element. Without it, a short list is an error.
    pub filler: Option<&'a Tensor>,
}

impl Column {
    /// The positions of a tensor's first axis as rows. A scalar is one row.
    pub fn of_tensor(tensor: &Tensor) -> Self {
        let shape = tensor.shape();
        let level = |axis: usize| (0..=shape[..axis].iter().product()).map(|list| list * shape[axis]).collect();
        let values = tensor.reshape(&[tensor.len()]).expect("the elements stay the same");
        Self { levels: (1..shape.len()).map(level).collect(), values, has_nulls: false }
    }

    /// Parsed values as `dtype`. A single value among lists counts as a list of one.
    pub fn of_data(rows: &[Data], dtype: DType) -> Result<Self> {
        let has_nulls = rows.iter().any(|row| matches!(row, Data::Null));
        let mut levels = Vec::new();
        let mut items = rows.iter().collect_vec();
        while items.iter().any(|item| matches!(item, Data::List(_))) || has_nulls && levels.is_empty() {
            let mut inner = Vec::new();
            let mut offsets = vec![0];
            for item in items {
                match item {
                    Data::List(list) => inner.extend(list),
                    Data::Null if levels.is_empty() => {}
                    single => inner.push(single),
                }
                offsets.push(inner.len());
            }
            levels.push(offsets);
            items = inner;
        }
        Ok(Self { levels, values: typed::from_leaves(&items, dtype, &[items.len()])?, has_nulls })
    }

    /// These rows, gathered into lists at `offsets`, which rise from 0 to their number.
    pub fn into_lists(mut self, offsets: Vec<usize>) -> Result<Self> {
        ensure!(!self.has_nulls, "a list holds a null");
        let divides = offsets.first() == Some(&0) && offsets.is_sorted() && offsets.last() == Some(&self.rows());
        ensure!(divides, "the lists do not match their values");
        self.levels.insert(0, offsets);
        Ok(self)
    }

    /// These rows, with a null wherever `present` says no.
    pub fn with_nulls(mut self, present: impl Iterator<Item = bool>) -> Self {
        self.deepen(1);
        let mut seen = 0;
        let ends = present.map(|is_present| {
            seen += usize::from(is_present);
            self.levels[0][seen]
        });
        self.levels[0] = [0].into_iter().chain(ends).collect();
        Self { has_nulls: true, ..self }
    }

    fn deepen(&mut self, depth: usize) {
        while self.levels.len() < depth {
            self.levels.push((0..=self.values.len()).collect());
        }
    }

    /// The same values as `dtype`, if that loses nothing that matters.
    pub fn converted(self, dtype: DType) -> Result<Self> {
        Ok(Self { values: typed::convert(&self.values, dtype)?, ..self })
    }

    /// The rows of at least one column, end to end.
    pub fn concat(mut parts: Vec<Self>) -> Result<Self> {
        let depth = parts.iter().map(|part| part.levels.len()).max().unwrap_or(0);
        let mut levels = vec![vec![0]; depth];
        for part in &mut parts {
            part.deepen(depth);
            for (all, own) in levels.iter_mut().zip(&part.levels) {
                let before = all[all.len() - 1];
                all.extend(own[1..].iter().map(|offset| before + offset));
            }
        }
        let values = Tensor::concat_rows(&parts.iter().map(|part| part.values.clone()).collect_vec())?;
        Ok(Self { levels, values, has_nulls: parts.iter().any(|part| part.has_nulls) })
    }

    /// A copy of the given rows.
    pub fn take(&self, rows: &[usize]) -> Result<Self> {
        let mut chosen = rows.to_vec();
        let mut levels = Vec::new();
        for offsets in &self.levels {
            let mut inner = Vec::new();
            let mut taken = vec![0];
            for list in chosen {
                inner.extend(offsets[list]..offsets[list + 1]);
                taken.push(inner.len());
            }
            levels.push(taken);
            chosen = inner;
        }
        Ok(Self { levels, values: self.values.take_rows(&chosen)?, has_nulls: self.has_nulls })
    }

    pub fn rows(&self) -> usize {
        self.levels.first().map_or(self.values.len(), |offsets| offsets.len() - 1)
    }

    pub fn has_nulls(&self) -> bool {
        self.has_nulls
    }

    /// The offsets of each level of lists, outermost first.
    pub fn levels(&self) -> &[Vec<usize>] {
        &self.levels
    }

    /// All the elements, as a vector.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// Where a row's elements are among the values.
    pub fn span(&self, row: usize) -> Range<usize> {
        self.levels.iter().fold(row..row + 1, |lists, offsets| offsets[lists.start]..offsets[lists.end])
    }

    /// For each level, the length of the longest list within a row.
    pub fn extents(&self, row: usize) -> impl Iterator<Item = usize> {
        self.levels.iter().scan(row..row + 1, |lists, offsets| {
            let longest = longest(&offsets[lists.start..=lists.end]);
            *lists = offsets[lists.start]..offsets[lists.end];
            Some(longest)
        })
    }

    /// A tensor with an axis for the rows, and one for each of `padding.widths`. Single values and flat lists take on
    /// any shape that they fill.
    pub fn dense(&self, padding: &Padding<'_>) -> Result<Tensor> {
        if self.has_nulls {
            return Err(Diagnostic::new("it is null, and the model has no default for it")
                .with_help("fill in the missing values, or leave such rows out"));
        }
        if self.levels.len() != padding.widths.len() && !self.values.is_empty() {
            return self.reshaped(padding.widths);
        }
        let mut lists = self.clone();
        lists.deepen(padding.widths.len());
        lists.padded(padding)
    }

    fn reshaped(&self, widths: &[Option<usize>]) -> Result<Tensor> {
        ensure!(self.levels.len() < 2, "it has {} levels of lists, not {}", self.levels.len(), widths.len());
        let sizes = widths.iter().map(|width| width.unwrap_or(1)).collect_vec();
        let wanted = element_count(&sizes)?;
        if let Some(found) = (0..self.rows()).map(|row| self.span(row).len()).find(|&found| found != wanted) {
            bail!("it has {found} values, but the model takes {wanted}");
        }
        Ok(self.values.reshape(&[&[self.rows()], &sizes[..]].concat())?)
    }

    fn padded(&self, padding: &Padding<'_>) -> Result<Tensor> {
        let mut shape = vec![self.rows()];
        for (offsets, width) in self.levels.iter().zip(padding.widths) {
            let longest = longest(offsets);
            let width = width.unwrap_or(longest);
            ensure!(longest <= width, "it has a list of {longest}, but the model takes {width}");
            shape.push(width);
        }
        if element_count(&shape)? == self.values.len() {
            return Ok(self.values.reshape(&shape)?);
        }
        let Some(filler) = padding.filler else {
            return Err(Diagnostic::new(format_args!("it does not fill the shape {:?}", &shape[1..]))
                .with_help("make the lists that long, or say what to pad them with: --pad COLUMN=VALUE"));
        };
        let mut places = (0..self.rows()).collect_vec();
        for (offsets, &width) in self.levels.iter().zip(&shape[1..]) {
            let items = |(ends, place): (&[usize], usize)| place * width..place * width + ends[1] - ends[0];
            places = offsets.windows(2).zip(places).flat_map(items).collect();
        }
        let mut sources = vec![self.values.len(); element_count(&shape)?];
        places.into_iter().enumerate().for_each(|(source, place)| sources[place] = source);
        Ok(Tensor::concat_rows(&[self.values.clone(), filler.clone()])?.take_rows(&sources)?.reshape(&shape)?)
    }

    /// The entries of a ragged feature, each of which has the given sizes.
    pub fn entries(&self, sizes: &[Option<usize>]) -> Result<Tensor> {
        let inner = self.levels.get(1..).unwrap_or_default().to_vec();
        let entries = Self { levels: inner, values: self.values.clone(), has_nulls: false };
        entries.dense(&Padding { widths: sizes, filler: None })
    }

    /// The row splits of a ragged feature.
    pub fn splits(&self) -> Vec<i64> {
        match self.levels.first() {
            Some(offsets) => offsets.iter().map(|&offset| offset as i64).collect(),
            None => (0..=self.rows() as i64).collect(),
        }
    }

    /// The indices and the dense shape of a sparse feature of `rank` axes.
    pub fn sparse(&self, rank: usize) -> Result<[Tensor; 2]> {
        let depth = rank.saturating_sub(1);
        ensure!(self.levels.len() <= depth, "it has {} levels of lists, not {depth}", self.levels.len());
        let mut lists = self.clone();
        lists.deepen(depth);
        let mut indices = (0..self.rows() as i64).collect_vec();
        let mut shape = vec![self.rows() as i64];
        for offsets in &lists.levels {
            let mut inner = Vec::new();
            for (ends, outer) in offsets.windows(2).zip(indices.chunks(shape.len())) {
                for position in 0..ends[1] - ends[0] {
                    inner.extend_from_slice(outer);
                    inner.push(position as i64);
                }
            }
            indices = inner;
            shape.push(longest(offsets) as i64);
        }
        Ok([Tensor::new(&[self.values.len(), shape.len()], indices)?, Tensor::vector(shape)])
    }

    /// Appends one row as JSON.
    pub fn write_json(&self, row: usize, out: &mut String) {
        self.write_item(&self.levels, row, out);
    }

    fn write_item(&self, levels: &[Vec<usize>], item: usize, out: &mut String) {
        let Some((offsets, inner)) = levels.split_first() else {
            return text::element(&self.values, item, text::JSON, out);
        };
        out.push('[');
        for child in offsets[item]..offsets[item + 1] {
            out.push_str(if child == offsets[item] { "" } else { ", " });
            self.write_item(inner, child, out);
        }
        out.push(']');
    }

    /// Each row as a parsed value.
    pub fn to_data(&self) -> Result<Vec<Data>> {
        let gather = |items: Vec<Data>, offsets: &Vec<usize>| {
            let mut items = items.into_iter();
            offsets.windows(2).map(|ends| Data::List(items.by_ref().take(ends[1] - ends[0]).collect())).collect()
        };
        Ok(self.levels.iter().rev().fold(typed::leaves(&self.values)?, gather))
    }
}

fn longest(offsets: &[usize]) -> usize {
    offsets.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(json: &str) -> Column {
        let Ok(Data::List(rows)) = Data::from_json(json) else { panic!("{json} is no list") };
        Column::of_data(&rows, DType::I64).unwrap()
    }

    #[test]
    fn lists_are_padded_but_never_cut() {
        let filler = Tensor::vector(vec![-1i64]);
        let padded = |json, widths| column(json).dense(&Padding { widths, filler: Some(&filler) });
        assert_eq!(padded("[[1], [2, 3]]", &[Some(3)]).unwrap().to_i64s().unwrap(), [1, -1, -1, 2, 3, -1]);
        assert_eq!(padded("[[[1], [2, 3]], []]", &[None, None]).unwrap().to_i64s().unwrap()[..5], [1, -1, 2, 3, -1]);
        assert!(padded("[[1, 2, 3]]", &[Some(2)]).unwrap_err().message().contains("a list of 3"));
        assert!(padded("[[1], null]", &[Some(2)]).unwrap_err().message().contains("null"));
    }

    #[test]
    fn a_null_row_has_no_entries() {
        let lists = column("[[7, 8], null, 9]");
        assert_eq!(lists.splits(), [0, 2, 2, 3]);
        let [indices, shape] = lists.sparse(2).unwrap();
        assert_eq!(indices.to_i64s().unwrap(), [0, 0, 0, 1, 2, 0]);
        assert_eq!(shape.to_i64s().unwrap(), [3, 2]);
    }
}
