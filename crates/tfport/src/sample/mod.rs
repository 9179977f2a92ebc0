//! Makes a valid feed from what the graph does with each input.
//!
//! A [`Recipe`] is guessed, or else searched for, whose ordinary feed the model takes. Edge values then go into some of
//! that feed's rows, and the rows that the model rejects become ordinary again.

mod edges;
mod examples;
mod recipe;
mod search;
mod trial;
mod uses;
mod values;

use itertools::Itertools;
use tfport_tensor::Tensor;

use self::edges::{Edge, EdgeRow};
use self::recipe::{Inputs, Recipe};
use self::trial::Trial;
use crate::{Error, Feed, Model, Outputs, Result};

/// The most edge rows in a sample: each kind twice.
const MAX_EDGE_ROWS: usize = 2 * Edge::ALL.len();

/// What to fall back on for a model that limits its batch size.
const SMALLER_BATCHES: [usize; 2] = [16, 4];

/// A feed with one kind of edge value.
#[derive(Debug, Clone)]
pub struct EdgeSample {
    /// That kind, in words.
    pub holds: &'static str,
    /// Whether its numbers are so large that they magnify rounding errors.
    pub is_large: bool,
    /// The feed.
    pub inputs: Outputs,
}

impl Model {
    /// A feed of `batch` examples on which the model runs: ids within their tables, known and unknown keys, row splits
    /// that fit their values, and Examples that parse. Up to half of the examples, at the end, hold the edge values that
    /// the model takes, such as NaN, zeros and the last id. It is the same every time.
    pub fn sample(&self, batch: usize) -> Result<Outputs> {
        self.with_recipe(batch, |inputs, recipe| {
            let ordinary = recipe.feed(inputs, &[])?;
            let Some(trial) = Trial::fitting(self, &ordinary) else { return Ok(ordinary) };
            let numbers = trial.run(&ordinary)?.iter().map(count_numbers).collect_vec();
            // A model that mixes its examples would spread one NaN over them all.
            let keeps_numbers = |answers: Vec<Tensor>| {
                answers.iter().zip(&numbers).all(|(answer, &before)| count_numbers(answer) * 2 >= before)
            };
            let first = recipe.batch - (recipe.batch / 2).min(MAX_EDGE_ROWS);
            let rows = (first..recipe.batch).zip(Edge::ALL.into_iter().cycle());
            let rows = rows.map(|(row, edge)| EdgeRow { row, edge, reach: (row - first) / Edge::ALL.len() });
            let takes =
                |rows: &[EdgeRow]| recipe.feed(inputs, rows).and_then(|feed| trial.run(&feed)).is_ok_and(keeps_numbers);
            recipe.feed(inputs, &edges::accepted(&rows.collect_vec(), &takes))
        })
    }

    /// As [`Model::sample`], without edge values.
    #[doc(hidden)]
    pub fn ordinary_sample(&self, batch: usize) -> Result<Outputs> {
        self.with_recipe(batch, |inputs, recipe| recipe.feed(inputs, &[]))
    }

    /// A feed for each kind of edge value that the model takes.
    #[doc(hidden)]
    pub fn edge_samples(&self, batch: usize) -> Result<Vec<EdgeSample>> {
        self.with_recipe(batch, |inputs, recipe| {
            let ordinary = recipe.feed(inputs, &[])?;
            let Some(trial) = Trial::fitting(self, &ordinary) else { return Ok(Vec::new()) };
            let takes = |rows: &[EdgeRow]| recipe.feed(inputs, rows).and_then(|feed| trial.run(&feed)).is_ok();
            let mut samples = Vec::new();
            for edge in Edge::ALL {
                let rows = (0..recipe.batch).map(|row| EdgeRow { row, edge, reach: row }).collect_vec();
                let feed = recipe.feed(inputs, &edges::accepted(&rows, &takes))?;
                samples.push(EdgeSample { holds: edge.describe(), is_large: edge.is_large(), inputs: feed });
            }
            for (holds, recipe) in recipe.variations(inputs) {
                let feed = recipe.feed(inputs, &[]).ok().filter(|feed| trial.run(feed).is_ok());
                samples.extend(feed.map(|inputs| EdgeSample { holds, is_large: false, inputs }));
            }
            samples.retain(|sample| sample.inputs != ordinary);
            Ok(samples)
        })
    }

    fn with_recipe<T>(&self, batch: usize, make: impl FnOnce(&Inputs<'_>, &Recipe) -> Result<T>) -> Result<T> {
        self.guarded(|| {
            // A model that is imported for each feed has no graph yet to show the uses of its inputs.
            let graph = self.graph().ok().map(|_| self.lifted(&mut Vec::new())).transpose()?;
            let inputs = Inputs::of(self, graph.as_ref());
            self.0.pipeline.on_executor(|| make(&inputs, &self.find_recipe(&inputs, batch)?))
        })
    }

    fn find_recipe(&self, inputs: &Inputs<'_>, batch: usize) -> Result<Recipe> {
        let smaller = SMALLER_BATCHES.into_iter().filter(|&smaller| smaller < batch);
        let batches =
            inputs.fixed_batch().map_or_else(|| [batch].into_iter().chain(smaller).collect(), |fixed| vec![fixed]);
        let guesses = batches.into_iter().flat_map(Recipe::guesses).collect_vec();
        let mut failures = Vec::new();
        for recipe in &guesses {
            match recipe.feed(inputs, &[]).and_then(|feed| self.session().run(&Feed::from(&feed))) {
                Ok(_) => return Ok(recipe.clone()),
                Err(failure) => failures.push(failure),
            }
        }
        search::search(self, inputs, &guesses[0]).ok_or_else(|| explain(failures.swap_remove(0)))
    }
}

/// A failure that has a way out of its own, such as a damaged weight, keeps it.
fn explain(failure: Error) -> Error {
    let own = failure.help().map_or(String::new(), |help| format!("{help}; or "));
    failure.context("no valid feed could be made up").with_help(format_args!(
        "{own}state sizes with --shape and values with --set; `verify` and `bench` also take a --feed"
    ))
}

fn count_numbers(tensor: &Tensor) -> usize {
    tensor.to_f64s().map_or(0, |values| values.iter().filter(|value| value.is_finite()).count())
}
