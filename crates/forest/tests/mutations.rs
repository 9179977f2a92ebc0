//! Recorded forests, damaged. Their answers are checked with the other cases of testdata/ops.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bytes::Bytes;
use tfport_forest::{Model, Wanted};
use tfport_ir::{Diagnostic, Result};

type Folder = BTreeMap<String, Vec<u8>>;

/// The files of a recorded forest, by their names without its prefix.
fn recorded(prefix: &str) -> Folder {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/ops/forests");
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let named = entries.filter_map(|entry| {
        let name = entry.file_name().to_str()?.strip_prefix(prefix)?.to_owned();
        Some((name, fs::read(entry.path()).unwrap()))
    });
    named.collect()
}

fn read(folder: &Folder) -> Result<Model> {
    let files = |name: &str| folder.get(name).cloned().map(Bytes::from).ok_or_else(|| Diagnostic::new("no such file"));
    Model::read(&files, Wanted::Predictions)
}

#[test]
fn damage_is_named() {
    const NODES: &str = "nodes-00000-of-00001";
    let refusal = |name: &str, damage: fn(&mut Vec<u8>)| {
        let mut folder = recorded("regression.");
        damage(folder.get_mut(name).unwrap());
        read(&folder).unwrap_err().to_string()
    };
    for (refusal, expected) in [
        (refusal(NODES, |content| content.truncate(content.len() - 3)), "ends in the middle of a node"),
        (refusal(NODES, |content| content.truncate(8)), "hold 0 whole trees"),
        (refusal(NODES, Vec::clear), "does not start as a file of nodes"),
        (refusal(NODES, |content| content[2] = 9), "version 9"),
        (refusal("header.pb", |content| content.truncate(5)), "header.pb is damaged"),
        (refusal("data_spec.pb", Vec::clear), "which its data spec lacks"),
    ] {
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn mutated_forests_are_read_or_refused() {
    let mut random = fastrand::Rng::with_seed(15);
    for prefix in ["conditions.", "oblique.", "shares.", "classes.", "packed."] {
        let sound = recorded(prefix);
        read(&sound).unwrap();
        let mut refused = 0;
        for _ in 0..300 {
            let mut folder = sound.clone();
            let content = folder.values_mut().filter(|content| !content.is_empty()).nth(random.usize(..4)).unwrap();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..content.len());
                content[at] = random.u8(..);
            }
            refused += usize::from(read(&folder).is_err());
        }
        assert!((1..300).contains(&refused), "{prefix} {refused}");
    }
}
