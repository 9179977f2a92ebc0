use crate::{Shell, models};

const FEED: &str = "feed: {user: [7], genre: [drama], price: [[9.5]]}";

fn suite(shell: &Shell, cases: &[String]) {
    let cases: String = cases.iter().map(|case| format!("  - {{{case}}}\r\n")).collect();
    shell.write(
        "suite.yaml",
        &format!("\u{feff}# the ranker\r\nmodel: {:?}\r\ncases:\r\n{cases}", models().join("ranker/model")),
    );
}

#[test]
fn a_stored_suite_passes() {
    assert!(Shell::new().succeeds("test @ranker/suite.yaml").stdout.ends_with("3 passed, 0 failed\n"));
}

#[test]
fn each_kind_of_expectation_can_fail() {
    let shell = Shell::new();
    let cases = [
        format!("name: 'a <value>', {FEED}, expect: {{score: [[5]]}}"),
        format!("name: loose, {FEED}, expect: {{score: [[5]]}}, atol: 1e1"),
        format!("name: shape, {FEED}, shapes: {{score: ['?', 2]}}"),
        format!("name: error, {FEED}, error: outside"),
        format!("name: nothing, {FEED}"),
        "name: no file, feed: gone.npz, error: gone".into(),
    ];
    suite(&shell, &cases);
    let outcome =
        shell.fails("test suite.yaml --junit results.xml", "`a <value>`, `shape`, `error`, `nothing`, `no file`");
    assert!(outcome.stdout.contains("but should be 5") && outcome.stdout.ends_with("1 passed, 5 failed\n"));
    let xml = shell.read("results.xml");
    assert!(xml.contains(r#"tests="6" failures="5""#) && xml.contains("a &lt;value&gt;"), "{xml}");
}

#[test]
fn blessing_records_outputs_in_the_suite_and_in_files() {
    let shell = Shell::new();
    suite(
        &shell,
        &[
            FEED.into(),
            format!("{FEED}, expect: {{score: [[5]]}}, atol: 0, rtol: 0"),
            format!("{FEED}, expect: new.npz"),
        ],
    );
    assert_eq!(shell.succeeds("test suite.yaml --bless").stdout.matches("blessed").count(), 3);
    let blessed = shell.read("suite.yaml");
    assert!(blessed.starts_with("# the ranker") && blessed.contains("new.npz"), "{blessed}");
    assert!(!shell.succeeds("test suite.yaml --bless").stdout.contains("blessed"));
}

#[test]
fn a_misspelt_key_is_an_error() {
    let shell = Shell::new();
    suite(&shell, &[format!("{FEED}, shapes: {{score: [1, 1]}}, expected: {{score: [[5]]}}")]);
    shell.fails("test suite.yaml", "no key `expected`");
}
