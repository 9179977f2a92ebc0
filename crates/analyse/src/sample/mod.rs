//! Makes a valid feed from what the graph does with each input.
//!
//! A [`Recipe`] is guessed, or else searched for, whose ordinary feed the model takes. Edge values then go into some of
//! that feed's rows, and the rows that the model rejects become ordinary again.

mod csv;
mod edges;
mod examples;
mod messages;
mod recipe;
mod search;
mod trial;
mod uses;
mod values;

use itertools::Itertools;
use tfport_ir::{ErrorKind, Setting, phrase};
use tfport_model::{Error, Feed, Model, Outputs, Result};
use tfport_tensor::Tensor;

use self::edges::{Edge, EdgeRow};
use self::recipe::{Inputs, Recipe};
use self::trial::Trial;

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

/// A feed of `batch` examples on which the model runs, with edge values in up to half of them.
pub fn sample(model: &Model, batch: usize) -> Result<Outputs> {
    with_recipe(model, batch, |inputs, recipe| {
        let ordinary = recipe.feed(inputs, &[])?;
        let Some(trial) = Trial::fitting(model, &ordinary) else { return Ok(ordinary) };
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

/// As [`sample`], without edge values.
pub fn ordinary_sample(model: &Model, batch: usize) -> Result<Outputs> {
    with_recipe(model, batch, |inputs, recipe| recipe.feed(inputs, &[]))
}

/// A feed for each kind of edge value that the model takes.
pub fn edge_samples(model: &Model, batch: usize) -> Result<Vec<EdgeSample>> {
    with_recipe(model, batch, |inputs, recipe| {
        let ordinary = recipe.feed(inputs, &[])?;
        let Some(trial) = Trial::fitting(model, &ordinary) else { return Ok(Vec::new()) };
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

fn with_recipe<T>(model: &Model, batch: usize, make: impl FnOnce(&Inputs<'_>, &Recipe) -> Result<T>) -> Result<T> {
    model.guarded(|| {
        // A model that is imported for each feed has no graph yet to show the uses of its inputs.
        let graph = model.graph().ok().map(|_| model.lifted()).transpose()?;
        let inputs = Inputs::of(model, graph.as_ref());
        model.pipeline().on_executor(|| make(&inputs, &find_recipe(model, &inputs, batch)?))
    })
}

fn find_recipe(model: &Model, inputs: &Inputs<'_>, batch: usize) -> Result<Recipe> {
    let smaller = SMALLER_BATCHES.into_iter().filter(|&smaller| smaller < batch);
    let batches =
        inputs.fixed_batch().map_or_else(|| [batch].into_iter().chain(smaller).collect(), |fixed| vec![fixed]);
    let guesses = batches.into_iter().flat_map(Recipe::guesses).collect_vec();
    let mut failures = Vec::new();
    for recipe in &guesses {
        match recipe.feed(inputs, &[]).and_then(|feed| model.session().run(&Feed::from(&feed))) {
            Ok(_) => return Ok(recipe.clone()),
            Err(failure) => failures.push(failure),
        }
    }
    search::search(model, inputs, &guesses[0]).ok_or_else(|| explain(failures.swap_remove(0)))
}

/// A failure that has a way out of its own, such as a damaged weight, keeps it.
fn explain(failure: Error) -> Error {
    let own = failure.remedy().map(|remedy| phrase!("{}; or ", remedy.clone())).unwrap_or_default();
    let help = phrase!("{}state sizes with {} and values with {}", own, Setting::Shape, Setting::Set);
    failure.context("no valid feed could be made up").with_kind(ErrorKind::NoSample).with_help(help)
}

fn count_numbers(tensor: &Tensor) -> usize {
    tensor.to_f64s().map_or(0, |values| values.iter().filter(|value| value.is_finite()).count())
}
