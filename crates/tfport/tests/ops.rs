//! Every recorded case of testdata/ops in the runtime: as imported, as optimised, and with all sizes known.

use std::sync::Arc;

use itertools::Itertools;
use tfport::{Feed, Model, Options, Result, Tensor};
use tfport_fixtures::{Case, check_all};
use tfport_runtime::{Limits, Plan, Session};

fn options(case: &Case) -> Options {
    Options::new().inputs(case.inputs.iter().map(|input| &input.name)).outputs(&case.outputs)
}

fn feed(case: &Case) -> Feed {
    case.inputs.iter().map(|input| (&input.name, input.tensor.clone())).collect()
}

fn run(case: &Case, model: &Model) -> Result<Vec<Tensor>> {
    Ok(model.session().run(&feed(case))?.iter().map(|(_, tensor)| tensor.clone()).collect())
}

fn run_unlifted(case: &Case, model: &Model) -> Result<Vec<Tensor>> {
    // Without a graph, the ranks depend on the feed, and the session imports the model again.
    let Ok(graph) = model.graph() else { return run(case, model) };
    let inputs = model.typed(&feed(case))?.iter().map(|(_, tensor)| tensor.clone()).collect_vec();
    Session::new(Arc::new(Plan::new(graph, Limits::default())?)).run(&inputs)
}

fn check(case: &Case, how: &str, outcome: Result<Vec<Tensor>>) -> Result<(), String> {
    case.check(outcome.map_err(|error| error.to_string())).map_err(|problem| format!("{how}: {problem}"))
}

#[test]
fn lifted_and_unlifted_graphs_give_the_answers_of_tensorflow() {
    check_all(|case| {
        let model = Model::load_with(&case.graph, &options(case));
        check(case, "unlifted", model.clone().and_then(|model| run_unlifted(case, &model)))?;
        check(case, "lifted", model.and_then(|model| run(case, &model)))
    });
}

#[test]
fn known_sizes_change_no_answer() {
    // With known sizes, a failure may be found at import already, and in other words.
    check_all(|case| {
        let pin = |options: Options, input: &tfport_fixtures::Named| {
            options.shape(&input.name, input.tensor.shape().iter().join(","))
        };
        match Model::load_with(&case.graph, &case.inputs.iter().fold(options(case), pin))
            .and_then(|model| run(case, &model))
        {
            Err(_) if case.error.is_some() => Ok(()),
            outcome => check(case, "with known sizes", outcome),
        }
    });
}

#[test]
fn a_batch_in_shares_gives_the_answers_of_the_whole() {
    let mut divided = 0;
    check_all(|case| {
        let Ok(model) = Model::load_with(&case.graph, &options(case)) else { return Ok(()) };
        let Ok(typed) = model.typed(&feed(case)) else { return Ok(()) };
        let inputs = typed.iter().map(|(_, tensor)| tensor.clone()).collect_vec();
        let mut session = model.session();
        [2, 5].into_iter().filter_map(|shares| session.run_divided(&inputs, shares)).try_for_each(|outputs| {
            divided += 1;
            check(case, "in shares", Ok(outputs))
        })
    });
    assert!(divided > 200 || std::env::var_os("TFPORT_CASES").is_some(), "only {divided} batches were divided");
}
