//! Which of a model's files are read, and what is noticed about them.

use std::fs;

use serde_json::json;

use crate::Shell;

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n";

fn node(name: &str, op: &str, inputs: &[&str], attrs: &[(&str, &str)]) -> String {
    let attrs: String =
        attrs.iter().map(|(key, value)| format!("attr {{ key: '{key}' value {{ {value} }} }} ")).collect();
    format!("node {{ name: '{name}' op: '{op}' input: {inputs:?} {attrs} }}\n")
}

fn placeholder(name: &str, dtype: &str, dims: &str) -> String {
    node(name, "Placeholder", &[], &[("dtype", &format!("type: {dtype}")), ("shape", &format!("shape {{ {dims} }}"))])
}

fn constant(name: &str, tensor: &str) -> String {
    node(name, "Const", &[], &[("value", &format!("tensor {{ {tensor} }}"))])
}

/// `name` is the line of the input `key` in a vocabulary file.
fn lookup(name: &str, file: &str) -> String {
    let [table, path, fill, unknown] = ["table", "path", "fill", "unknown"].map(|part| format!("{name}/{part}"));
    [
        node(&table, "HashTableV2", &[], &[("key_dtype", "type: DT_STRING"), ("value_dtype", "type: DT_INT64")]),
        constant(&path, &format!("dtype: DT_STRING string_val: '{file}'")),
        node(
            &fill,
            "InitializeTableFromTextFileV2",
            &[&table, &path],
            &[("key_index", "i: -2"), ("value_index", "i: -1")],
        ),
        constant(&unknown, "dtype: DT_INT64 int64_val: 0"),
        node(name, "LookupTableFindV2", &[&table, "key", &unknown], &[]),
    ]
    .concat()
}

/// An embedding of `key`, times `scale`, times `query`.
fn tower() -> String {
    let weights: Vec<_> = (0..24).collect();
    [
        placeholder("key", "DT_STRING", "dim { size: -1 }"),
        placeholder("scale", "DT_FLOAT", ""),
        placeholder("boost", "DT_FLOAT", ""),
        placeholder("query", "DT_FLOAT", "dim { size: -1 } dim { size: 8 }"),
        lookup("id", "words.txt"),
        constant(
            "rows",
            &format!("dtype: DT_FLOAT tensor_shape {{ dim {{ size: 3 }} dim {{ size: 8 }} }} float_val: {weights:?}"),
        ),
        node("row", "Gather", &["rows", "id"], &[]),
        node("item", "Mul", &["row", "scale"], &[]),
        node("user", "Mul", &["query", "boost"], &[]),
        node("y", "Mul", &["item", "user"], &[]),
    ]
    .concat()
}

#[test]
fn a_stored_field_follows_the_vocabulary_and_the_fixed_inputs() {
    let shell = Shell::new();
    shell.write("m.pbtxt", &tower());
    shell.write("items.jsonl", r#"{"id": 1, "key": "pear"}"#);
    for (folder, words) in [("a", "pear\nplum\nfig\n"), ("b", "fig\nplum\npear\n"), ("copy", "pear\nplum\nfig\n")] {
        fs::create_dir(shell.path(folder)).unwrap();
        shell.write(&format!("{folder}/words.txt"), words);
    }
    let field = |flags: &str| {
        let to = "--to vespa --name m --schema doc -o app --precompute --bind key=attribute(key) --json";
        shell.succeeds(&format!("convert m.pbtxt --outputs y --set boost=3 {flags} {to}")).json()["fields"].clone()
    };
    let first = field("--assets a --set scale=1");
    assert_ne!(field("--assets b --set scale=1"), first);
    assert_eq!(field("--assets copy --set scale=1.0"), first);
    assert_ne!(field("--assets a --set scale=2"), first);

    let encode = "encode app/tfport/m/manifest.json --documents items.jsonl";
    let updates = shell.succeeds(encode).stdout;
    assert!(updates.contains("[0.0,2.0,4.0,"), "{updates}");
    assert_eq!(shell.succeeds(&format!("{encode} --assets copy")).stdout, updates);
    shell.fails(&format!("{encode} --assets b"), "not the model that was converted");
}

#[test]
fn a_stored_package_of_format_1_still_fills_its_field() {
    let shell = Shell::new();
    shell.copy("../stored/format_1", "");
    let encode = "encode app/tfport/m/manifest.json --documents @two_tower/items.jsonl --model";
    let updates = shell.succeeds(&format!("{encode} @two_tower/model")).stdout;
    let field =
        shell.read("app/schemas/doc.sd").split_whitespace().find(|word| word.starts_with("m_")).unwrap().to_owned();
    assert!(updates.lines().count() > 1 && updates.lines().all(|line| line.contains(&field)), "{updates}");

    shell.copy("two_tower/model", "other");
    fs::create_dir(shell.path("other/assets")).unwrap();
    shell.write("other/assets/more.txt", "word");
    shell.fails(&format!("{encode} other"), "not the model that was converted");
}

#[test]
fn vocabularies_of_one_name_are_told_apart_or_refused() {
    let shell = Shell::new();
    let key = placeholder("key", "DT_STRING", "dim { size: -1 }");
    shell.write(
        "m.pbtxt",
        &[key, lookup("users", "/data/users/vocab.txt"), lookup("items", "/data/items/vocab.txt")].concat(),
    );
    shell.write("feed.json", r#"{"key": ["hat"]}"#);
    shell.write("vocab.txt", "hat\n");
    for output in ["users", "items"] {
        shell.fails(&format!("run m.pbtxt --feed feed.json --outputs {output}"), "the model reads both");
    }
    for (folder, words) in [("users", "ann\nbob\nhat\n"), ("items", "cap\nhat\n")] {
        fs::create_dir_all(shell.path("words").join(folder)).unwrap();
        shell.write(&format!("words/{folder}/vocab.txt"), words);
    }
    let answers = shell.succeeds("run m.pbtxt --feed feed.json --outputs users,items --assets words").json();
    assert_eq!(answers, json!({"users": [2], "items": [1]}));
}

#[test]
fn a_git_lfs_pointer_is_named_wherever_it_lies() {
    let run = "run model --feed feed.json";
    let cases = [
        ("model/saved_model.pb", run),
        ("model/assets/genres.txt", run),
        ("model/variables/variables.index", run),
        ("model/variables/variables.data-00000-of-00001", run),
        ("feed.json", run),
        ("suite.yaml", "test suite.yaml"),
        ("m.json", "encode m.json"),
        ("m.onnx", "verify model m.onnx"),
        ("checkpoint", "check ."),
    ];
    for (file, line) in cases {
        let shell = Shell::new();
        shell.copy("ranker", "");
        shell.write(file, POINTER);
        shell.fails(line, "git lfs pull");
    }
}

#[test]
fn no_damaged_weight_reaches_an_answer() {
    let shell = Shell::new();
    shell.copy("two_tower", "");
    let bound = "--bind item_id=attribute(sku) --bind item_topic=attribute(topic) --bind item_price=attribute(price)";
    shell.succeeds(&format!("convert model --to vespa --name m --schema doc -o app --precompute {bound}"));
    let shard = shell.path("model/variables/variables.data-00000-of-00001");
    let sound = fs::read(&shard).unwrap();
    let mut refused = [0; 2];
    let lines = ["run model --feed feed.json", "encode app/tfport/m/manifest.json --documents items.jsonl"];
    let answers = lines.map(|line| shell.succeeds(line).stdout);
    for at in (3..sound.len()).step_by(sound.len() / 24) {
        let mut damaged = sound.clone();
        damaged[at] ^= 0x40;
        fs::write(&shard, damaged).unwrap();
        for (number, line) in lines.iter().enumerate() {
            let outcome = shell.run(line);
            assert!(
                outcome.stderr.contains("checksum") || outcome.stdout == answers[number],
                "{at}: {}",
                outcome.stderr
            );
            refused[number] += outcome.status;
        }
    }
    assert!(refused.iter().all(|&count| count > 0), "{refused:?}");
}

#[test]
fn every_row_of_every_feed_is_answered() {
    let shell = Shell::new();
    let x = placeholder("x", "DT_INT64", "dim { size: -1 } dim { size: -1 }");
    let sum = [x, constant("axis", "dtype: DT_INT32 int_val: 1"), node("y", "Sum", &["x", "axis"], &[])];
    shell.write("m.pbtxt", &sum.concat());
    shell.write("a.jsonl", "{\"x\": [1]}\n{\"x\": [2]}\n");
    shell.write("b.yaml", "x:0: [[3]]");
    shell.write("longer.json", r#"{"x": [[4, 5]]}"#);
    shell.write("more.json", r#"{"x": [[4]], "z": [1]}"#);
    assert_eq!(shell.succeeds("run m.pbtxt --feed a.jsonl --feed b.yaml").json()["y:0"], json!([1, 2, 3]));
    assert_eq!(shell.succeeds("run m.pbtxt --feed longer.json --feed a.jsonl").json()["y:0"], json!([9, 1, 2]));
    shell.fails("run m.pbtxt --feed a.jsonl --feed more.json", "`x` is given twice");
    shell.succeeds("convert m.pbtxt -o m.onnx");
    shell.fails("encode m.manifest.json --feed a.jsonl --feed longer.json", "no single batch");
}

#[test]
fn a_suite_may_have_merge_keys_binary_strings_and_a_numbered_model() {
    let shell = Shell::new();
    shell.write("1", &[placeholder("x", "DT_STRING", ""), node("y", "Identity", &["x"], &[])].concat());
    let suite = "model: 1\ncases:\n- &base {name: 1.5, feed: {x: !!binary ZHJhbWE=}, expect: {y: drama}}\n- {<<: *base, name: b}\n";
    let utf16: Vec<_> = "\u{feff}".encode_utf16().chain(suite.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    fs::write(shell.path("suite.yaml"), utf16).unwrap();
    assert!(shell.succeeds("test suite.yaml").stdout.contains("2 passed"));
}
