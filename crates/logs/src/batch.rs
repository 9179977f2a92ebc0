//! Some rows of a log, by column.

use itertools::Itertools;
use tfport_feed::Data;

use crate::cells::Cells;

#[derive(Default)]
pub(crate) struct Batch {
    pub rows: usize,
    pub columns: Vec<(String, Cells)>,
}

impl Batch {
    /// A column that this file lacks is all null.
    pub fn cells(&self, name: &str) -> Cells {
        let found = self.columns.iter().find(|(known, _)| known == name);
        found.map_or_else(|| Cells::parsed(vec![Data::Null; self.rows]), |(_, cells)| cells.clone())
    }

    pub fn concat(batches: &[Self]) -> Self {
        let names = batches.iter().flat_map(|batch| &batch.columns).map(|(name, _)| name).unique();
        let joined =
            |name: &String| (name.clone(), Cells::concat(batches.iter().map(|batch| batch.cells(name)).collect()));
        Self { rows: batches.iter().map(|batch| batch.rows).sum(), columns: names.map(joined).collect() }
    }
}
