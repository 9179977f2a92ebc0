//! Rankings within groups. A group's rows may lie anywhere in a log, so they wait in a temporary file, sorted into
//! shelves by the group's hash, and one shelf at a time is read back.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use itertools::Itertools;
use serde::Serialize;

use super::interval::{BUCKETS, Ratio};
use super::{Row, hash};

const SHELVES: usize = 512;
/// How much of a shelf is held before it goes to the file.
const SHELF_BYTES: usize = 16 << 10;
const MOVED_GROUPS: usize = 20;

pub(super) struct Groups {
    shelves: Vec<Shelf>,
    file: Option<File>,
}

#[derive(Clone, Default)]
struct Shelf {
    /// For each row: its three numbers, the length of its group's name, and that name.
    held: Vec<u8>,
    stored: Vec<Range<u64>>,
}

/// A group whose NDCG changed.
#[derive(Debug, Clone, Serialize)]
pub struct MovedGroup {
    pub group: String,
    pub rows: usize,
    pub old_ndcg: f64,
    pub new_ndcg: f64,
}

#[derive(Default)]
pub(super) struct Rankings {
    pub groups: u64,
    /// Of the old and the new model, over the groups that have a positive label.
    pub ndcg: [Ratio; 2],
    /// Over the groups that have several rows.
    pub top_agreement: Ratio,
    pub moved: Vec<MovedGroup>,
}

impl Groups {
    pub fn new() -> Self {
        Self { shelves: vec![Shelf::default(); SHELVES], file: None }
    }

    pub fn add(&mut self, name: &[u8], name_hash: u64, row: Row) -> io::Result<()> {
        let shelf = &mut self.shelves[(name_hash >> 32) as usize % SHELVES];
        for word in [row.label.to_bits(), row.scores[0].to_bits(), row.scores[1].to_bits(), name.len() as u64] {
            shelf.held.extend_from_slice(&word.to_le_bytes());
        }
        shelf.held.extend_from_slice(name);
        if shelf.held.len() >= SHELF_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            let start = file.stream_position()?;
            file.write_all(&shelf.held)?;
            shelf.stored.push(start..start + shelf.held.len() as u64);
            shelf.held.clear();
        }
        Ok(())
    }

    pub fn rank(self, top_k: usize) -> io::Result<Rankings> {
        let mut rankings = Rankings::default();
        for shelf in self.shelves {
            let mut bytes = Vec::new();
            for (place, mut file) in shelf.stored.iter().cartesian_product(&self.file) {
                file.seek(SeekFrom::Start(place.start))?;
                file.take(place.end - place.start).read_to_end(&mut bytes)?;
            }
            bytes.extend(shelf.held);
            let rows = unpacked(&bytes).sorted_by_key(|(name, _)| *name).collect_vec();
            for group in rows.chunk_by(|a, b| a.0 == b.0) {
                rankings.add(group[0].0, &group.iter().map(|(_, row)| *row).collect_vec(), top_k);
            }
            let change = |group: &MovedGroup| (group.new_ndcg - group.old_ndcg).abs();
            rankings.moved.sort_by(|a, b| change(b).total_cmp(&change(a)));
            rankings.moved.truncate(MOVED_GROUPS);
        }
        Ok(rankings)
    }
}

fn unpacked(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], Row)> {
    std::iter::from_fn(move || {
        let (words, rest) = bytes.split_at_checked(32)?;
        let word = |number: usize| u64::from_le_bytes(words.as_chunks().0[number]);
        let name;
        (name, bytes) = rest.split_at_checked(word(3) as usize)?;
        Some((name, Row { label: f64::from_bits(word(0)), scores: [word(1), word(2)].map(f64::from_bits) }))
    })
}

impl Rankings {
    fn add(&mut self, name: &[u8], rows: &[Row], top_k: usize) {
        let bucket = hash(name) as usize % BUCKETS;
        self.groups += 1;
        if rows.len() > 1 {
            let top =
                |side: usize| (0..rows.len()).max_by(|&a, &b| rows[a].scores[side].total_cmp(&rows[b].scores[side]));
            self.top_agreement.add(bucket, (top(0) == top(1)).into(), 1.0);
        }
        let best = gain(rows, top_k, |row| row.label);
        if best > 0.0 {
            let [old_ndcg, new_ndcg] = [0, 1].map(|side| gain(rows, top_k, |row| row.scores[side]) / best);
            self.ndcg[0].add(bucket, old_ndcg, 1.0);
            self.ndcg[1].add(bucket, new_ndcg, 1.0);
            if old_ndcg != new_ndcg {
                let group = String::from_utf8_lossy(name).into_owned();
                self.moved.push(MovedGroup { group, rows: rows.len(), old_ndcg, new_ndcg });
            }
        }
    }
}

/// The discounted sum of the labels of the top k. Tied rows share their labels, so the log's order earns nothing.
fn gain(rows: &[Row], top_k: usize, by: impl Fn(&Row) -> f64) -> f64 {
    let falling = rows.iter().sorted_by(|a, b| by(b).total_cmp(&by(a))).collect_vec();
    let shared = falling.chunk_by(|a, b| by(a) == by(b)).flat_map(|tied| {
        let mean = tied.iter().map(|row| row.label.max(0.0)).sum::<f64>() / tied.len() as f64;
        std::iter::repeat_n(mean, tied.len())
    });
    shared.take(top_k).zip(2..).map(|(label, place)| label / f64::from(place).log2()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_found_wherever_its_rows_lie_and_ties_earn_the_mean() {
        let mut groups = Groups::new();
        let names = ["a".repeat(9000), "b".repeat(9000)];
        for (label, score) in [(1.0, 0.9), (0.0, 0.1), (0.0, 0.2)] {
            for name in names.iter().map(String::as_bytes) {
                groups.add(name, hash(name), Row { label, scores: [score, 0.5] }).unwrap();
            }
        }
        assert!(groups.file.is_some());
        let rankings = groups.rank(1).unwrap();
        assert_eq!(rankings.groups, 2);
        assert_eq!(rankings.ndcg.map(|ndcg| ndcg.estimate().unwrap().value), [1.0, 1.0 / 3.0]);
    }
}
