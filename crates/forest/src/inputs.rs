//! Where each of a model's features lies in the forest's row of floats.

use indexmap::IndexSet;
use tfport_ir::op::Forest;
use tfport_ir::{Diagnostic, Result, bail, ensure};

use crate::messages::{Column, DataSpec, Header, column_type};

/// The forest's row holds these in turn.
#[derive(Debug, Default)]
pub struct Inputs {
    /// So many numbers, with NaN for a missing one.
    pub numbers: usize,
    /// So many booleans as 0 or 1, with NaN for a missing one.
    pub booleans: usize,
    /// For each categorical feature, how many categories it has. The row holds the category plus 1, or 0 for none.
    pub categories: Vec<u32>,
    /// For each feature that is a set, how many categories it has.
    pub sets: Vec<u32>,
    /// 1 if the set holds the category, and else 0. It is NaN if the set is missing.
    pub members: Vec<SetFeature>,
}

/// A category of one of the sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SetFeature {
    pub set: usize,
    pub category: u32,
}

impl Inputs {
    /// The length of the row.
    pub fn width(&self) -> usize {
        self.numbers + self.booleans + self.categories.len() + self.members.len()
    }
}

/// What a column of the data is to the forest.
#[derive(Clone, Copy)]
pub(crate) enum Feature<'a> {
    /// The boundaries are those of its bins, if it is discretised.
    Number {
        place: usize,
        boundaries: &'a [f32],
    },
    Boolean {
        place: usize,
    },
    Category {
        place: usize,
        count: u32,
    },
    Set {
        set: usize,
        count: u32,
    },
}

/// The row so far. A set's category gets a place only when a condition asks for it.
pub(crate) struct Layout<'a> {
    features: Vec<Option<Feature<'a>>>,
    inputs: Inputs,
    members: IndexSet<SetFeature>,
}

impl<'a> Layout<'a> {
    pub fn of(header: &Header, spec: &'a DataSpec) -> Result<Self> {
        let columns = header.input_features.iter().map(|&index| Ok((index as usize, column(spec, index)?)));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        columns.sort_by_key(|(_, column)| match column.kind {
            column_type::NUMERICAL | column_type::DISCRETISED => 0,
            column_type::BOOLEAN => 1,
            _ => 2,
        });
        let mut features = vec![None; spec.columns.len()];
        let mut inputs = Inputs::default();
        for (index, column) in columns {
            let place = inputs.width();
            features[index] = Some(match column.kind {
                column_type::NUMERICAL | column_type::DISCRETISED => {
                    inputs.numbers += 1;
                    Feature::Number {
                        place,
                        boundaries: column.discretised.as_ref().map_or(&[], |bins| &bins.boundaries),
                    }
                }
                column_type::BOOLEAN => {
                    inputs.booleans += 1;
                    Feature::Boolean { place }
                }
                column_type::CATEGORICAL => {
                    let count = category_count(column)?;
                    inputs.categories.push(count);
                    Feature::Category { place, count }
                }
                column_type::CATEGORICAL_SET => {
                    let count = category_count(column)?;
                    inputs.sets.push(count);
                    Feature::Set { set: inputs.sets.len() - 1, count }
                }
                _ => bail!(
                    "its feature {:?} is of a kind that TensorFlow cannot feed",
                    String::from_utf8_lossy(&column.name)
                ),
            });
        }
        Ok(Self { features, inputs, members: IndexSet::new() })
    }

    pub fn feature(&self, column: i32) -> Result<Feature<'a>> {
        let feature = self.features.get(column as usize).copied().flatten();
        feature.ok_or_else(|| Diagnostic::new(format_args!("a condition reads column {column}, which is no input")))
    }

    /// The place of a set's category in the row.
    pub fn member(&mut self, member: SetFeature) -> usize {
        self.inputs.width() + self.members.insert_full(member).0
    }

    pub fn finish(self) -> Inputs {
        Inputs { members: self.members.into_iter().collect(), ..self.inputs }
    }
}

pub(crate) fn column(spec: &DataSpec, index: i32) -> Result<&Column> {
    let missing = || Diagnostic::new(format_args!("its header names column {index}, which its data spec lacks"));
    spec.columns.get(index as usize).ok_or_else(missing)
}

/// This counts the first category too, which stands for all unknown ones.
pub(crate) fn category_count(column: &Column) -> Result<u32> {
    let count = column.categorical.as_ref().map_or(0, |categorical| categorical.count);
    ensure!(
        (1..u64::from(Forest::CATEGORIES) - 1).contains(&count),
        "its column {:?} has {count} categories, and must have from 1 to 16 million",
        String::from_utf8_lossy(&column.name)
    );
    Ok(count as u32)
}
