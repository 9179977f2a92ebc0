//! A model's outputs for a portion, back in the order of its rows.

use itertools::Itertools;
use tfport_feed::Column;
use tfport_ir::{Diagnostic, Result, ensure};
use tfport_model::Outputs;
use tfport_tensor::Tensor;

use crate::stream::Group;
use crate::wants::{Cuts, Wants};

/// One output.
#[derive(Clone)]
pub enum Answer {
    /// Its first axis runs over the rows.
    Rows(Tensor),
    /// Rows of different shapes.
    Lists(Column),
    /// The same for all rows.
    Shared(Tensor),
}

/// The outputs by name, in the model's order.
pub type Answers = Vec<(String, Answer)>;

impl Answer {
    /// Puts the outputs of a portion's `groups` together.
    pub fn gather(wants: &Wants, groups: &[Group], outputs: &[Outputs]) -> Result<Answers> {
        let mut order = vec![0; groups.iter().flat_map(|group| &group.rows).map(Vec::len).sum()];
        groups.iter().flat_map(|group| &group.rows).flatten().enumerate().for_each(|(place, &row)| order[row] = place);
        let answer = |(name, first): (&str, &Tensor)| {
            let is_per_run = first.rank() == 0 && matches!(wants.cuts, Cuts::EachRow) && groups.len() > 1;
            if !is_per_run && (first.rank() == 0 || wants.shared_outputs.iter().any(|shared| shared == name)) {
                return Ok((name.to_owned(), Self::Shared(first.clone())));
            }
            if groups.len() == 1 {
                return Ok((name.to_owned(), Self::Rows(first.clone())));
            }
            let parts = groups.iter().zip(outputs).map(|(group, outputs)| {
                let part = outputs.get(name)?;
                let part = if is_per_run { part.reshape(&[1])? } else { part.clone() };
                let has_rows = part.shape().first() == group.rows.as_ref().map(Vec::len).as_ref();
                ensure!(has_rows, "output `{name}` does not have a row for each of the log's");
                Ok(part)
            });
            let parts: Vec<_> = parts.collect::<Result<_>>()?;
            let answer = match Tensor::concat_rows(&parts) {
                Ok(all) => Self::Rows(all.take_rows(&order)?),
                Err(_) => Self::Lists(Column::concat(parts.iter().map(Column::of_tensor).collect())?.take(&order)?),
            };
            Ok((name.to_owned(), answer))
        };
        outputs[0].iter().map(answer).collect()
    }

    /// The output as one tensor, in which lists of different lengths stand end to end.
    pub fn tensor(&self) -> &Tensor {
        match self {
            Self::Rows(tensor) | Self::Shared(tensor) => tensor,
            Self::Lists(lists) => lists.values(),
        }
    }

    pub(crate) fn rows(&self) -> Option<usize> {
        match self {
            Self::Rows(tensor) => Some(tensor.shape()[0]),
            Self::Lists(lists) => Some(lists.rows()),
            Self::Shared(_) => None,
        }
    }

    pub(crate) fn column(&self, rows: usize) -> Result<Column> {
        match self {
            Self::Rows(tensor) => Ok(Column::of_tensor(tensor)),
            Self::Lists(lists) => Ok(lists.clone()),
            Self::Shared(tensor) => {
                Column::of_tensor(&tensor.reshape(&[&[1], tensor.shape()].concat())?).take(&vec![0; rows])
            }
        }
    }

    /// One output of consecutive portions, as one tensor.
    pub(crate) fn concat(parts: &[Self]) -> Result<Tensor> {
        let uneven = || Diagnostic::new("its rows differ in shape").with_help("write .jsonl, .parquet, .arrow or .csv");
        match parts {
            [Self::Shared(first), ..] if parts.iter().map(Self::tensor).all_equal() => Ok(first.clone()),
            _ if parts.iter().any(|part| !matches!(part, Self::Rows(_))) => Err(uneven()),
            _ => Tensor::concat_rows(&parts.iter().map(Self::tensor).cloned().collect_vec()).map_err(|_| uneven()),
        }
    }
}
