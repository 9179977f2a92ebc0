use std::fs;
use std::path::Path;

use tfport::{Manifest, Model, OnnxOptions, Options};
use tfport_convert::{Destination, convert, rehearse};

use crate::{load, recorded_feed, testdata};

fn listing(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap());
    let mut files: Vec<_> =
        entries.map(|e| (e.file_name().into_string().unwrap(), fs::read(e.path()).unwrap_or_default())).collect();
    files.sort();
    files
}

fn names(folder: &Path) -> Vec<String> {
    listing(folder).into_iter().map(|(name, _)| name).collect()
}

#[test]
fn a_cut_model_is_fed_through_its_manifest() {
    let (model, folder) = (load("hashed"), tempfile::tempdir().unwrap());
    let refusal = model.to_onnx(folder.path().join("m.onnx"), &OnnxOptions::new()).unwrap_err();
    assert_eq!(refusal.kind(), tfport::ErrorKind::NeedsCut);

    let conversion = model.to_onnx(folder.path().join("m.onnx"), &OnnxOptions::new().cut(true)).unwrap();
    assert_eq!(names(folder.path()), ["m.manifest.json", "m.onnx", "m.preprocess.pb"]);
    let encoded = Manifest::read(conversion.manifest()).unwrap().encode(&recorded_feed("hashed")).unwrap();
    let [("boost", _), ("city+visits/hash", ids)] = encoded.iter().collect::<Vec<_>>()[..] else {
        panic!("{encoded:?}")
    };
    let manifest = Manifest::read(conversion.manifest()).unwrap();
    let buckets = manifest.document().inputs[1].tensor.as_ref().unwrap();
    let uncut = Model::load_with(testdata("hashed/model"), &Options::new().outputs([buckets])).unwrap();
    assert_eq!(uncut.session().run(&recorded_feed("hashed")).unwrap().get(buckets).unwrap(), ids);
}

#[test]
fn converting_again_gives_the_same_bytes_and_leaves_nothing_stale() {
    let folder = tempfile::tempdir().unwrap();
    let convert = |name| {
        load(name).to_onnx(folder.path().join("m.onnx"), &OnnxOptions::new().cut(true)).map(|_| listing(folder.path()))
    };
    assert_eq!(convert("hashed").unwrap(), convert("hashed").unwrap());
    convert("ranker").unwrap();
    assert_eq!(names(folder.path()), ["m.manifest.json", "m.onnx"]);
}

#[test]
fn a_model_that_writes_state_is_refused_even_with_a_cut() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = load("counter").to_onnx(folder.path().join("new/m.onnx"), &OnnxOptions::new().cut(true)).unwrap_err();
    assert!(refusal.to_string().contains("LookupTableInsertV2"), "{refusal}");
    assert_eq!(names(folder.path()), [""; 0]);
}

#[test]
fn a_damaged_weight_stops_a_conversion_and_earlier_files_stay() {
    let (copy, out) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let data = "variables/variables.data-00000-of-00001";
    for file in ["saved_model.pb", "assets/genres.txt", "variables/variables.index", data] {
        fs::create_dir_all(copy.path().join(file).parent().unwrap()).unwrap();
        fs::copy(testdata("ranker/model").join(file), copy.path().join(file)).unwrap();
    }
    let convert = || Model::load(copy.path())?.to_onnx(out.path().join("m.onnx"), &OnnxOptions::new());
    convert().unwrap();
    let (earlier, mut weights) = (listing(out.path()), fs::read(copy.path().join(data)).unwrap());
    weights[100] ^= 1;
    fs::write(copy.path().join(data), weights).unwrap();
    assert!(convert().unwrap_err().message().contains("checksum"));
    assert_eq!(listing(out.path()), earlier);
}

#[test]
fn the_fingerprint_follows_the_weights() {
    let folder = tempfile::tempdir().unwrap();
    let fingerprint = |name| {
        let conversion = load(name).to_onnx(folder.path().join("m.onnx"), &OnnxOptions::new()).unwrap();
        Manifest::read(conversion.manifest()).unwrap().document().source.fingerprint.clone()
    };
    assert_ne!(fingerprint("ranker"), fingerprint("ranker_retrained"));
}

/// The files in testdata/stored stand for those that users keep. They are never written again.
#[test]
fn a_stored_manifest_of_format_1_still_encodes() {
    let manifest = Manifest::read(testdata("../stored/format_1/hashed.manifest.json")).unwrap();
    let encoded = manifest.encode(&recorded_feed("hashed")).unwrap();
    let ids = encoded.iter().last().unwrap().1.to_i64s().unwrap();
    assert!(ids[0] == ids[2] && ids[0] != ids[1], "`nyc` is an alias of `new york`: {ids:?}");
}

#[test]
fn a_manifest_from_the_future_or_with_a_path_outside_is_refused() {
    let (folder, stored) = (tempfile::tempdir().unwrap(), testdata("../stored/format_1/hashed.manifest.json"));
    let edited = |from, to| {
        fs::write(folder.path().join("m.json"), fs::read_to_string(&stored).unwrap().replace(from, to)).unwrap();
        Manifest::read(folder.path().join("m.json"))?.encode(&recorded_feed("hashed"))
    };
    assert!(edited(r#""format": 1"#, r#""format": 2"#).unwrap_err().message().contains("later tfport"));
    assert!(edited("hashed.preprocess.pb", "../x.pb").unwrap_err().message().contains("not inside"));
}

#[test]
fn a_rehearsal_refuses_just_what_the_conversion_does() {
    let mut refusals = 0;
    for name in ["ranker", "hashed", "counter"] {
        let model = load(name);
        for (to, cut) in itertools::iproduct!(Destination::ALL, [false, true]) {
            let folder = tempfile::tempdir().unwrap();
            let driver = to.default_driver(cut);
            let output = folder.path().join("out");
            drop(driver.prepare(&model, &output));
            assert!(listing(folder.path()).is_empty(), "{name} to {to:?}");

            let refusal = rehearse(&model, &*driver).err();
            assert_eq!(refusal, convert(&model, &*driver, &output).err(), "{name} to {to:?}");
            assert_eq!(output.exists(), refusal.is_none(), "{name} to {to:?}");
            refusals += usize::from(refusal.is_some());
        }
    }
    // `counter` always, and `hashed` without the cut.
    assert_eq!(refusals, 9);
}

#[test]
fn a_seed_that_no_output_reads_is_no_state() {
    let folder = tempfile::tempdir().unwrap();
    let model = crate::load("dropout");
    model.to_onnx(folder.path().join("m.onnx"), &tfport::OnnxOptions::new()).unwrap();
    let mut session = model.session();
    for _ in 0..2 {
        crate::assert_recorded_answers("dropout", &session.run(&crate::recorded_feed("dropout")).unwrap());
    }
}
