//! A SavedModel without a signature offers its saved functions. The answers are those that its recorder prints.

use tfport::{Model, Options};

use crate::{feed, testdata};

fn answers(function: &str, json: &str) -> Vec<(String, Vec<f64>)> {
    let model = Model::load_with(testdata("unsigned/model"), &Options::new().signature(function)).unwrap();
    let outputs = model.session().run(&feed(json)).unwrap();
    outputs.iter().map(|(key, tensor)| (key.to_string(), tensor.to_f64s().unwrap())).collect()
}

#[test]
fn the_functions_are_listed_and_the_saver_is_not() {
    let refusal = Model::load(testdata("unsigned/model")).unwrap_err();
    let help = refusal.help().unwrap();
    assert!(help.contains("`__call__`") && help.contains("`total`"), "{help}");
    let model = Model::load_with(testdata("unsigned/model"), &Options::new().signature("total")).unwrap();
    assert_eq!(model.signatures(), ["__call__", "total"]);
}

#[test]
fn a_function_gets_what_it_captured_and_runs_as_for_inference() {
    let found = answers("__call__", r#"{"word": ["green", "red", "blue"], "weight": [1, 2, 3]}"#);
    assert_eq!(found, [("boost".into(), vec![0.0, 0.5, 0.0]), ("score".into(), vec![19.0, 19.0, 89.0])]);
}

#[test]
fn a_ragged_argument_is_its_components() {
    let found = answers("total", r#"{"rows/0": [1, 2, 4], "rows/1": [0, 2, 3]}"#);
    assert_eq!(found, [("output_0".into(), vec![3.0, 4.0])]);
}

#[test]
fn a_model_with_only_a_saver_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let saver = "node { name: 'saver_filename' op: 'Placeholder' attr { key: 'dtype' value { type: DT_STRING } } }
                 node { name: 'saved' op: 'Identity' input: 'saver_filename' }";
    let model = format!("meta_graphs {{ graph_def {{ {saver} }} object_graph_def {{ nodes {{ }} }} }}");
    std::fs::write(folder.path().join("saved_model.pbtxt"), model).unwrap();
    let refusal = Model::load(folder.path()).unwrap_err().to_string();
    assert!(refusal.contains("no signature, and no saved function"), "{refusal}");
}

#[test]
fn a_concrete_function_is_chosen_by_its_number() {
    let load = |index| Model::load_with(testdata("unsigned/model"), &Options::new().concrete_function(index));
    let scores = |index| {
        let outputs = load(index).unwrap().session().run(&feed(r#"{"word": ["red"], "weight": [2]}"#)).unwrap();
        outputs.get("score").unwrap().to_f64s().unwrap()
    };
    // The first was traced for training.
    assert_eq!([scores(0), scores(1)], [[0.0], [19.0]]);
    assert!(load(2).unwrap_err().message().contains("`__call__` has 2"));
}
