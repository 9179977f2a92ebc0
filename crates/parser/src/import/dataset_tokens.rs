//! Maps that split each string and pick some of its tokens, as a vocabulary with frequencies is read.
//!
//! TensorFlow spells that in a hundred ops, which take too long to lower for each of a million entries. But they only
//! move the tokens, so which ones they pick depends on nothing but how many there are. The function is therefore
//! called once for each count, on a string whose tokens are their own positions.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Result, bail};
use tfport_tensor::{Strings, Tensor};

use super::control::Part;
use super::dataset::Dataset;
use super::evaluate::Evaluator;
use crate::flat::{Id, Ref};

const SPLIT: &str = "StringSplitV2";

/// What a tensor holds of the function's argument.
#[derive(Clone, Copy, PartialEq)]
enum Text {
    Whole,
    Tokens,
}

/// Whether the op's result has only elements of its first operand.
fn moves_elements(op: &str) -> bool {
    matches!(op, "Identity" | "ExpandDims" | "Reshape" | "Squeeze" | "StridedSlice" | "Pack")
}

impl Evaluator<'_, '_> {
    /// The node that splits the function's one argument, if the function does no more than pick its tokens.
    pub(super) fn sole_split(&mut self, function: &Part) -> Option<Id> {
        let nodes = self.nodes_of(function)?;
        let split = nodes.iter().copied().filter(|&id| self.flat.op(id) == SPLIT).exactly_one().ok()?;
        let first_input = self.flat.edges(split).ok()?.inputs.first().copied()?;
        if self.text_in(first_input, nodes.len()) != Some(Text::Whole) {
            return None;
        }
        for &id in &nodes {
            let op = self.flat.op(id);
            let inputs = self.flat.edges(id).ok()?.inputs.clone();
            let ignores_content = moves_elements(op) || matches!(op, SPLIT | "Shape" | "Size");
            let is_harmless = |position| position == 0 && ignores_content && (op != "Pack" || inputs.len() == 1);
            for (position, &input) in inputs.iter().enumerate() {
                if !is_harmless(position) && self.text_in(input, nodes.len()).is_some() {
                    return None;
                }
            }
        }
        let gives_tokens = function.results.iter().all(|&one| self.text_in(one, nodes.len()) == Some(Text::Tokens));
        gives_tokens.then_some(split)
    }

    /// A damaged function may have a cycle, so no more than `steps` nodes are followed.
    fn text_in(&mut self, mut tensor: Ref, steps: usize) -> Option<Text> {
        for _ in 0..steps {
            match self.flat.op(tensor.node) {
                "_Arg" => return Some(Text::Whole),
                SPLIT => return (tensor.port == 1).then_some(Text::Tokens),
                op if moves_elements(op) => tensor = *self.flat.edges(tensor.node).ok()?.inputs.first()?,
                _ => return None,
            }
        }
        None
    }

    /// Maps a vector of strings, given the function's [`Evaluator::sole_split`]. `None` if this way does not suit.
    pub(super) fn pick_tokens(&mut self, function: &Part, split: Id, entries: &Tensor) -> Result<Option<Dataset>> {
        let [strings, separator] = self.flat.edges(split)?.inputs[..] else { return Ok(None) };
        // With all the entries in place of the one that the split takes.
        let results = vec![Ref { node: split, port: 0 }, Ref { node: split, port: 1 }, separator];
        let splitting = Part { arguments: vec![strings.node], results, done: None, guard: None };
        let [places, tokens, separator] = &self.call_for_tensors(&splitting, vec![entries.clone()])?[..] else {
            return Ok(None);
        };
        let separator = separator.element_bytes(0);
        if separator.is_empty() || separator.iter().any(u8::is_ascii_digit) {
            return Ok(None);
        }
        let mut counts = vec![0; entries.len()];
        places.as_slice::<i64>()?.iter().step_by(2).for_each(|&entry| counts[entry as usize] += 1);

        let mut picks = FxHashMap::default();
        for &count in counts.iter().unique() {
            let Some(positions) = self.picked_of(function, count, separator)? else { return Ok(None) };
            picks.insert(count, positions);
        }
        let tokens = tokens.as_strings()?;
        let mut columns = function.results.iter().map(|_| Strings::new()).collect_vec();
        let mut start = 0;
        for count in &counts {
            for (column, position) in columns.iter_mut().zip(&picks[count]) {
                column.push(&tokens[start + position]);
            }
            start += count;
        }
        let columns = columns.into_iter().map(|column| Tensor::from_strings(&[entries.len()], column));
        Dataset::of_rows(columns.try_collect()?).map(Some)
    }

    /// For each result, which of `count` tokens it is. `None` if a result is not one token.
    fn picked_of(&mut self, function: &Part, count: usize, separator: &[u8]) -> Result<Option<Vec<usize>>> {
        let numerals = (0..count).map(|position| position.to_string().into_bytes()).collect_vec();
        let probe = Tensor::strings(&[], [numerals.join(separator)])?;
        let mut positions = Vec::new();
        for result in self.call_for_tensors(function, vec![probe])? {
            if result.rank() != 0 {
                return Ok(None);
            }
            let Some(position) = numerals.iter().position(|numeral| numeral == result.element_bytes(0)) else {
                bail!("a function that only moves tokens gave something else");
            };
            positions.push(position);
        }
        Ok(Some(positions))
    }
}
