//! `diff` with labels fails a model that is worse, and no other.

use itertools::Itertools;

use crate::Shell;
use crate::graphs::{input, node};

/// Clicks follow the column `good`. `noisy` knows less of them, and `twin` as much as `noisy`. A query's rows lie apart.
fn shell_with_a_log(rows: usize) -> Shell {
    let shell = Shell::new();
    let mut random = fastrand::Rng::with_seed(7);
    let lines = (0..rows).map(|row| {
        let good = random.f64() * 4.0 - 2.0;
        let click = u8::from(random.f64() < 1.0 / (1.0 + (-good).exp()));
        let [noisy, twin] = [(); 2].map(|()| good + random.f64() * 3.0 - 1.5);
        format!("<q{}>,{good},{noisy},{twin},{click}\n", row % 1000)
    });
    shell.write("log.csv", &format!("query,good,noisy,twin,click\n{}", lines.collect_vec().concat()));
    let columns = ["good", "noisy", "twin"];
    for model in columns {
        let sum = columns.map(|column| {
            node(&format!("{column}0"), if column == model { "Identity" } else { "ZerosLike" }, &[column], &[])
        });
        let score = node("a", "AddV2", &["good0", "noisy0"], &[])
            + &node("b", "AddV2", &["a", "twin0"], &[])
            + &node("y", "Sigmoid", &["b"], &[]);
        shell.write(
            &format!("{model}.pbtxt"),
            &(columns.map(|column| input(column, "FLOAT", &[-1])).concat() + &sum.concat() + &score),
        );
    }
    shell
}

fn gate(old: &str, new: &str) -> String {
    format!("diff {old}.pbtxt {new}.pbtxt --inputs good,noisy,twin --feed log.csv --label click --group query")
}

#[test]
fn only_a_worse_model_fails() {
    let shell = shell_with_a_log(20_000);
    let worse =
        shell.fails(&(gate("good", "noisy") + " --json --report gate.html"), "the AUC of `y:0` is significantly worse");
    assert!(worse.stderr.contains("the log loss") && worse.stderr.contains("the NDCG"));
    let output = &worse.json()["outputs"][0];
    assert_eq!([&output["rows"], &output["groups"]], [20_000, 1000]);
    let [low, high] = [0, 1].map(|end| output["calibration"]["old_interval"][end].as_f64().unwrap());
    assert!(low < 1.0 && 1.0 < high && high - low < 0.1);
    let page = shell.read("gate.html");
    assert!(page.contains("&lt;q") && !page.contains("<q"));

    for (old, new) in [("noisy", "good"), ("good", "good"), ("noisy", "twin"), ("twin", "noisy")] {
        shell.succeeds(&gate(old, new));
    }
    shell.fails(&(gate("noisy", "good") + " --max-drift 0.1"), "drifts");
}

#[test]
fn labels_that_cannot_judge_do_not_pass() {
    let shell = shell_with_a_log(6);
    shell.fails(&gate("good", "good"), "cannot be judged");
    shell.write("log.csv", &(shell.read("log.csv") + "q,1,1,1,\n"));
    shell.fails(&gate("good", "good"), "log.csv: line 8: column `click`: the label is null");
}
