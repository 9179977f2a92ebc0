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
    assert!(blessed.starts_with("\u{feff}# the ranker\r\n") && blessed.contains("new.npz"), "{blessed}");
    assert!(!shell.succeeds("test suite.yaml --bless").stdout.contains("blessed"));
}

#[test]
fn a_misspelt_key_is_an_error() {
    let shell = Shell::new();
    suite(&shell, &[format!("{FEED}, shapes: {{score: [1, 1]}}, expected: {{score: [[5]]}}")]);
    shell.fails("test suite.yaml", "no key `expected`");
}

#[test]
fn an_expectation_that_cannot_fail_is_an_error() {
    let shell = Shell::new();
    let cases = [
        "shapes: {score: ['7', 1]}",
        "shapes: {score: [7.0, 1]}",
        "shapes: {score: [[7], 1]}",
        "expect: {score: [[5]]}, atol: .nan",
        "expect: {score: [[5]]}, atol: 1e3",
        "expect: {score: [[5]]}, rtol: 1e4",
        "signature: absent, error: ' '",
        "signature: absent, error: absent, expect: {score: [[5]]}",
        "model: shape_v2, error: shape",
        "model: gone, error: checkpoint",
    ];
    for case in cases {
        suite(&shell, &[format!("{FEED}, {case}")]);
        assert_eq!(shell.run("test suite.yaml").status, 1, "{case}");
    }
}

#[test]
fn a_suite_that_does_not_load_fails_in_the_report() {
    let shell = Shell::new();
    shell.succeeds("test @ranker/suite.yaml --junit results.xml");
    shell.write("bad.yaml", "cases: [");
    shell.fails("test bad.yaml @ranker/suite.yaml --junit results.xml", "bad.yaml");
    assert!(shell.read("results.xml").contains(r#"tests="4" failures="1""#));
}

#[test]
fn blessing_spares_feeds_and_the_files_of_other_cases() {
    let shell = Shell::new();
    let shared = format!("{FEED}, expect: shared.json");
    suite(&shell, std::slice::from_ref(&shared));
    shell.succeeds("test suite.yaml --bless");
    shell.write("feed.json", r#"{"user": [1], "genre": ["a"], "price": [[1]]}"#);
    suite(
        &shell,
        &[shared, "feed: feed.json, expect: shared.json".into(), "feed: feed.json, expect: feed.json".into()],
    );
    let before = shell.tree("");
    shell.fails("test suite.yaml --bless", "`case 2`, `case 3`");
    assert_eq!(shell.tree(""), before);
}
