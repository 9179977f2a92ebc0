//! Counts the trials of each engine by their verdicts.

use std::collections::BTreeMap;
use std::fmt;

use super::engines::Engine;
use super::judge::Verdict;

const COLUMNS: [&str; 5] = ["agreed", "both rejected", "refused", "undecided", "failed"];

#[derive(Default)]
pub struct Tally {
    rows: BTreeMap<Engine, [u64; COLUMNS.len()]>,
    aborts: u64,
}

impl Tally {
    pub fn count(&mut self, engine: Engine, verdicts: &[Verdict]) {
        for verdict in verdicts {
            let column = match verdict {
                Verdict::Agreed => 0,
                Verdict::BothRejected => 1,
                Verdict::Refused => 2,
                Verdict::Undecided => 3,
                Verdict::Failed(_) => 4,
            };
            self.rows.entry(engine).or_default()[column] += 1;
        }
    }

    /// Counts a graph on which TensorFlow itself aborted.
    pub fn count_abort(&mut self) {
        self.aborts += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<10}{}", "", COLUMNS.map(|title| format!("{title:>15}")).concat())?;
        for (engine, counts) in &self.rows {
            writeln!(f, "{engine:<10}{}", counts.map(|count| format!("{count:>15}")).concat())?;
        }
        write!(f, "TensorFlow aborted on {} graphs, which are not counted.", self.aborts)
    }
}
