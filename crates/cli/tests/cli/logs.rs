//! Logs in the forms that teams keep them. Files that other libraries write are tried in the Python tests.

use std::io::Write;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::graphs::{input, node};
use crate::{Shell, models};

/// More than two batches.
const ROWS: usize = 20_000;

fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().map_or_else(|| vec![value.as_f64().unwrap()], |items| items.iter().flat_map(numbers).collect())
}

#[track_caller]
fn assert_close(actual: &Value, expected: &Value) {
    let [actual, expected] = [actual, expected].map(numbers);
    assert!(actual.iter().zip_eq(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{actual:?} {expected:?}");
}

/// What TensorFlow answers to the model's own feed.
fn recorded(model: &str) -> Value {
    serde_json::from_slice(&std::fs::read(models().join(model).join("answers.json")).unwrap()).unwrap()
}

fn negation(shell: &Shell) {
    shell.write("m.pbtxt", &(input("x", "FLOAT", &[-1]) + &node("y", "Neg", &["x"], &[])));
}

fn counting(rows: std::ops::Range<usize>) -> String {
    format!("id,x\n{}", rows.map(|row| format!("r{row},{row}\n")).join(""))
}

#[test]
fn a_table_reads_alike_however_it_was_saved() {
    let shell = Shell::new();
    let text = "price,note,user,genre\n9.5,\"a, b\",7,drama\n3.0,,7,polka\n2e1,c,41,sci-fi\n";
    let plain = text.replace("\"a, b\"", "a");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    let files = [
        ("log.csv", text.into()),
        ("log", text.into()),
        ("log.tsv", plain.replace(',', "\t").into()),
        ("typed.csv", plain.replace(',', ", ").into()),
        ("excel.CSV", format!("\u{feff}sep=;\r\n{}\r\n", plain.replace(',', ";").replace('\n', "\r\n")).into()),
        ("utf16.csv", format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("log.csv.gz", gzip.finish().unwrap()),
    ];
    for (name, content) in files {
        std::fs::write(shell.path(name), content).unwrap();
        assert_close(
            &shell.succeeds(&format!("run @ranker/model --feed {name}")).json()["score"],
            &recorded("ranker")["score"],
        );
    }
}

#[test]
fn rows_keep_their_order_through_a_folder_and_every_format() {
    let shell = Shell::new();
    negation(&shell);
    for (name, rows) in
        [("day=1/part-2.csv", 0..9000), ("day=1/part-10.csv", 9000..9001), ("day=2/part-0.csv", 9001..ROWS)]
    {
        std::fs::create_dir_all(shell.path("log").join(name).parent().unwrap()).unwrap();
        shell.write(&format!("log/{name}"), &counting(rows));
    }
    shell.write("log/_SUCCESS", "done");
    shell.write("log/day=2/part-1.csv", "");
    for output in ["out.parquet", "out.arrow", "out.tsv", "out.jsonl"] {
        shell.succeeds(&format!("run m.pbtxt --feed log --keep id,day,x -o {output}"));
        let again = shell.succeeds(&format!("run m.pbtxt --feed {output} --keep id,day")).json();
        assert_eq!(again["id"], json!((0..ROWS).map(|row| format!("r{row}")).collect_vec()));
        assert_eq!([&again["day"][9000], &again["day"][9001]], [1, 2]);
        assert!(numbers(&again["y:0"]).into_iter().eq((0..ROWS).map(|row| -(row as f64))));
    }
    assert_eq!(numbers(&shell.succeeds("run m.pbtxt --feed log/*/part-?.csv").json()["y:0"]).len(), ROWS - 1);
}

#[test]
fn a_folders_name_gives_its_exact_value_or_null() {
    let shell = Shell::new();
    let write_part = |genre: &str| {
        std::fs::create_dir_all(shell.path(&format!("log/genre={genre}"))).unwrap();
        shell.write(&format!("log/genre={genre}/part-0.csv"), "user,price\n7,3\n");
    };
    write_part("caf%C3%A9%3A 5%");
    assert_eq!(shell.succeeds("run @ranker/model --feed log --keep genre").json()["genre"], json!(["café: 5%"]));
    write_part("__HIVE_DEFAULT_PARTITION__");
    shell.fails("run @ranker/model --feed log", "line 2: column `genre`: it is null");
}

#[test]
fn a_bad_value_is_named_and_leaves_no_file() {
    let shell = Shell::new();
    negation(&shell);
    for (value, reason) in [("", "it is null"), ("\"1,5\"", "\"1,5\" is not a number")] {
        shell.write("log.csv", &counting(0..ROWS).replace("r17000,17000", &format!("r,{value}")));
        shell.fails("run m.pbtxt --feed log.csv -o out.parquet", &format!("log.csv: line 17002: column `x`: {reason}"));
        assert!(!shell.path("out.parquet").exists());
    }
    shell.write("log.csv", "x, id\n1, \"a\"\n");
    shell.fails("run m.pbtxt --feed log.csv", "line 2 has a space before a quoted field");
    shell.write("log.csv", "id,X\n1,2\n");
    shell.fails("run m.pbtxt --feed log.csv", "no column for input `x:0`");
    shell.fails("run absent --feed log.csv -o out.xlsx", "which format");
    shell.write("ids.csv", "clicks,picture\n\"[1]\",\"[0,0,0,0,0,0]\"\n\"[9999]\",\"[0,0,0,0,0,0]\"\n");
    shell.fails("run @recurrent/model --feed ids.csv", "ids.csv: line 3: ");
}

#[test]
fn a_model_that_mixes_examples_gets_the_whole_log() {
    let shell = Shell::new();
    shell.write("m.pbtxt", &(input("x", "FLOAT", &[-1]) + &node("y", "Softmax", &["x"], &[])));
    shell.write("log.csv", &format!("x\n{}", "0\n".repeat(ROWS)));
    let outcome = shell.succeeds("run m.pbtxt --feed log.csv");
    assert!(outcome.stderr.contains("one batch") && outcome.stderr.contains("Softmax"), "{}", outcome.stderr);
    assert!((numbers(&outcome.json()["y:0"]).iter().sum::<f64>() - 1.0).abs() < 1e-3);
}

#[test]
fn lists_feed_ragged_sparse_and_padded_inputs() {
    let shell = Shell::new();
    let write = |rows: Value| shell.write("log.jsonl", &rows.as_array().unwrap().iter().join("\n"));
    write(json!([
        {"ids": [3, 3], "scales": [0.5, 2.0], "tokens": []},
        {"ids": [], "scales": null, "tokens": [1, 2, 2]},
        {"ids": [11], "scales": [-1.0], "tokens": [9]},
    ]));
    let answers = shell.succeeds("run @bags/model --feed log.jsonl").json();
    ["mean", "ragged", "weighted"].into_iter().for_each(|name| assert_close(&answers[name], &recorded("bags")[name]));

    write(json!([
        {"clicks": [3, 1, 8, 2], "picture": [0, 23, 46, 69, 92, 115]},
        {"clicks": [5], "picture": [138, 161, 184, 207, 230, 253]},
    ]));
    assert_close(
        &shell.succeeds("run @recurrent/model --feed log.jsonl").json()["state"],
        &recorded("recurrent")["state"],
    );
}

#[test]
fn a_row_is_never_padded_to_its_neighbours_length() {
    let shell = Shell::new();
    let softmax =
        |width| shell.write("m.pbtxt", &(input("x", "FLOAT", &[-1, width]) + &node("y", "Softmax", &["x"], &[])));
    shell.write("log.jsonl", "{\"x\": [0]}\n{\"x\": [0, 0]}\n{\"x\": [5]}\n");
    softmax(-1);
    shell.succeeds("run m.pbtxt --feed log.jsonl -o out.jsonl");
    assert_eq!(shell.read("out.jsonl"), "{\"y:0\": [1.0]}\n{\"y:0\": [0.5, 0.5]}\n{\"y:0\": [1.0]}\n");
    softmax(2);
    shell.fails("run m.pbtxt --feed log.jsonl", "--pad");
    let padded = shell.succeeds("run m.pbtxt --feed log.jsonl --pad x=-1e9").json();
    assert_close(&padded["y:0"], &json!([1, 0, 0.5, 0.5, 1, 0]));
}

#[test]
fn columns_feed_a_model_that_parses_examples() {
    let shell = Shell::new();
    let full = json!({"city": "oslo", "price": 0.5, "seen": [0, 7], "words": ["red", "a\0z"]});
    let bare = json!({"city": {"b64": "/w=="}});
    shell.write("log.jsonl", &format!("{full}\n{bare}\n"));
    let requests = std::fs::read_to_string(models().join("examples/requests.jsonl")).unwrap();
    let first: Value = serde_json::from_str(requests.lines().next().unwrap()).unwrap();
    let scores = &first["outputs"]["score"]["data"];
    assert_close(&shell.succeeds("run @examples/model --feed log.jsonl").json()["score"], scores);

    shell.write("one.jsonl", &full.to_string());
    shell
        .write("one.json", r#"{"city": ["oslo"], "price": [[0.5]], "seen": [[0, 7]], "words": [["red", "a\u0000z"]]}"#);
    for feed in ["one.jsonl", "one.json"] {
        assert_close(
            &shell.succeeds(&format!("run @examples/model --parsed --feed {feed}")).json()["score"],
            &scores[0],
        );
    }
}

#[test]
fn documents_and_feeds_for_vespa_come_from_any_log() {
    let shell = Shell::new();
    shell.succeeds("convert @ranker/model --to vespa --name m --schema item -o app --bind price=attribute(price) --bind genre=attribute(genre)");
    let encode = |arguments: &str| shell.succeeds(&format!("encode app/tfport/m/manifest.json {arguments}")).stdout;
    shell.write("items.jsonl", "{\"id\": \"007\", \"genre\": \"12\", \"price\": 9.5}\n");
    shell.write("items.json", "[\n {\"id\": \"007\",\n \"note\": \"],\\\"\", \"genre\": \"12\", \"price\": 9.5}\n]\n");
    shell.write("items.csv", "id,genre,price,note\n007,12,9.5,x\n");
    for file in ["items.json", "items.csv"] {
        assert_eq!(encode(&format!("--documents {file}")), encode("--documents items.jsonl"));
    }
    shell.write("log.csv", "user,genre,price,click\n7,drama,9.5,1\n7,polka,3,0\n41,sci-fi,20,0\n");
    assert_eq!(encode("--feed log.csv"), encode("--feed @ranker/feed.json"));
}
