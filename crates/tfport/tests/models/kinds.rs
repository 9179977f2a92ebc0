//! Each stage's errors have their kind, and name options as the caller words them.

use tfport::{Checks, ErrorKind, Feed, Mention, Model, OnnxOptions, Options, Target, VespaOptions};

use crate::{feed, load, recorded_feed, testdata};

#[test]
fn loading_and_running_fail_with_their_kinds() {
    assert_eq!(Model::load(testdata("absent")).unwrap_err().kind(), ErrorKind::File);
    let ranker = |options| Model::load_with(testdata("ranker/model"), &options);
    assert_eq!(ranker(Options::new().signature("absent")).unwrap_err().kind(), ErrorKind::Model);

    assert_eq!(Feed::from_json("{").unwrap_err().kind(), ErrorKind::Feed);
    assert_eq!(load("ranker").session().run(&feed(r#"{"absent": [1]}"#)).unwrap_err().kind(), ErrorKind::Feed);

    let cramped = ranker(Options::new().memory_limit(8));
    let refusal = cramped.and_then(|model| model.session().run(&recorded_feed("ranker"))).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Limit);
    assert_eq!(refusal.help(), Some("use a smaller batch, or raise `Options::memory_limit`"));
    assert_eq!(refusal.worded(Mention::as_flag).help(), Some("use a smaller batch, or raise --memory-limit"));
}

#[test]
fn only_a_refusal_that_a_cut_cures_asks_for_one() {
    let folder = tempfile::tempdir().unwrap();
    for (name, kind) in [("hashed", ErrorKind::NeedsCut), ("counter", ErrorKind::Conversion)] {
        let model = load(name);
        assert_eq!(model.to_onnx(folder.path().join("m.onnx"), &OnnxOptions::new()).unwrap_err().kind(), kind);
        assert_eq!(model.verdict(Target::Onnx).reasons().unwrap().kind(), kind);
        let checks = Checks::new().target(Target::Onnx);
        assert_eq!(tfport::check(testdata(name).join("model"), &Options::new(), &checks)[0].kind(), kind);
    }
    let refusal = load("counter").to_vespa(folder.path(), &VespaOptions::new("m", "s")).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Conversion);
}
