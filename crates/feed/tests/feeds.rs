use tfport_feed::{Feed, Format, write};
use tfport_ir::{Dim, Port, Result};
use tfport_proto::Message;
use tfport_proto::tensorflow::{self as tf, feature::Kind, prediction_log::LogType};
use tfport_tensor::{DType, Tensor, f16};

fn port(name: &str, dtype: DType, dims: &[&str]) -> Port {
    let dim = |text: &&str| text.parse().map_or_else(|_| Dim::named(text), Dim::Known);
    Port { name: name.into(), dtype, shape: Some(dims.iter().map(dim).collect()) }
}

fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Feed> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    Feed::read(folder.path().join(name))
}

fn bound(feed: Result<Feed>, ports: &[Port]) -> Result<Vec<Tensor>> {
    Ok(feed?.bind(ports, &[])?.into_iter().flatten().collect())
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn record(payload: &[u8]) -> Vec<u8> {
    let crc = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (payload.len() as u64).to_le_bytes();
    [&length[..], &crc(&length), payload, &crc(payload)].concat()
}

fn awkward() -> Vec<(String, Tensor)> {
    let strings: [&[u8]; 4] = [b"", b"\xff\x00a", "\"\\\n\u{1b}[2J\u{9b}\u{2028}\u{1f600}".as_bytes(), b"NaN"];
    vec![
        ("a/b:0".into(), Tensor::new(&[2, 2], vec![0.1f32, f32::NAN, f32::NEG_INFINITY, 1e-40]).unwrap()),
        ("ids".into(), Tensor::vector(vec![i64::MIN, (1 << 53) + 1])),
        ("wide".into(), Tensor::vector(vec![u64::MAX, 0])),
        ("half".into(), Tensor::vector(vec![f16::from_f32(0.1), f16::INFINITY])),
        ("text \"\u{7}".into(), Tensor::strings(&[2, 2], strings).unwrap()),
        ("flag".into(), Tensor::scalar(true)),
        ("none".into(), Tensor::zeros(DType::F64, &[2, 0, 3]).unwrap()),
    ]
}

#[test]
fn every_format_round_trips() {
    let tensors = awkward();
    let dims = |tensor: &Tensor| Some(tensor.shape().iter().map(|&size| size.into()).collect());
    let ports: Vec<_> =
        tensors.iter().map(|(n, t)| Port { name: n.clone(), dtype: t.dtype(), shape: dims(t) }).collect();
    for name in ["f.npz", "f.JSON", "f.jsonl", "f.yml"] {
        let mut bytes = Vec::new();
        write(Format::of(name.as_ref()).unwrap(), &tensors, &mut bytes).unwrap();
        assert!(name == "f.npz" || !str::from_utf8(&bytes).unwrap().contains(['\u{1b}', '\u{7}', '\u{9b}']));
        let back = bound(read(name, bytes), &ports).unwrap();
        assert!(back.iter().eq(tensors.iter().map(|(_, tensor)| tensor)), "{name}: {back:?}");
    }
}

#[test]
fn damaged_files_are_errors_and_never_panics() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut archive = Vec::new();
    write(Format::Npz, &awkward(), &mut archive).unwrap();
    for whole in [archive, npy(">U1", "True", "(1, 2)", &[0, 0, 0, 65, 0, 0, 0, 66]), record(b"\x0a\x00")] {
        assert!(read("f", &whole).is_ok() && read("f", &whole[..whole.len() - 1]).is_err());
        for _ in 0..300 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] = random.u8(..);
            let _ = read("f", bytes);
        }
    }
    assert!(read("x.npy", npy("<f4", "False", "(4294967296, 4294967296)", &[])).is_err());
    assert!(read("x.npy", npy("|O", "False", "(1,)", &[0; 8])).unwrap_err().message().contains("pickled"));
}

#[test]
fn numpy_layouts_are_undone() {
    let ints = npy(">i2", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]);
    let expected = Tensor::new(&[2, 3], vec![1i64, 2, 3, 4, 5, 6]).unwrap();
    assert_eq!(bound(read("x.npy", ints), &[port("x", DType::I64, &["n", "3"])]).unwrap(), [expected]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("words.npy");
    std::fs::write(&path, npy("<U2", "False", "(1,)", &[0, 1, 0, 0, 0, 0, 0, 0])).unwrap();
    let feed = Feed::read(format!("word={}", path.display())).unwrap();
    assert_eq!(feed.tensor("word", DType::String).unwrap(), Tensor::strings(&[1], ["\u{100}"]).unwrap());
    let zero = [("s".to_owned(), Tensor::strings(&[], ["a\0"]).unwrap())];
    assert!(write(Format::Npz, &zero, &mut Vec::new()).unwrap_err().message().contains("zero byte"));
}

#[test]
fn every_text_layout_gives_the_same_tensors() {
    let ports = [port("x:0", DType::F32, &["n"]), port("s", DType::String, &["n"])];
    let expected = [Tensor::vector(vec![1f32, f32::INFINITY]), Tensor::strings(&[2], ["NaN \"", "b"]).unwrap()];
    for (name, text) in [
        ("f.json", r#"{"x": [1, Infinity], "s": ["NaN \"", {"b64": "Yg=="}]}"#),
        ("f.json", r#"{"signature_name": "s", "inputs": {"s": ["NaN \"", "b"], "x:0": [1, Infinity]}}"#),
        ("f.json", r#"{"instances": [{"x": 1, "s": "NaN \""}, {"s": "b", "x": Infinity}]}"#),
        ("f.jsonl", "\u{feff}\r\n{\"x\": 1, \"s\": \"NaN \\\"\"}\r\n  \r\n{\"s\": \"b\", \"x\": Infinity}"),
        ("f.yaml", "\u{feff}# two\r\nx: [1, .inf]\r\ns:\r\n  - NaN \"\r\n  - b\r\n"),
    ] {
        assert_eq!(bound(read(name, text), &ports).unwrap(), expected, "{text}");
        assert_eq!(bound(read("no_extension", text), &ports).unwrap(), expected, "{text}");
    }
    for only in ["inputs", "x"] {
        let tensors = bound(Feed::from_json(r#"{"inputs": [2]}"#), &[port(only, DType::I32, &["n"])]);
        assert_eq!(tensors.unwrap(), [Tensor::vector(vec![2])]);
    }
}

#[test]
fn a_feed_that_does_not_fit_says_what_was_expected() {
    let ports = [port("id", DType::I32, &["n"]), port("x", DType::F32, &["n", "2"])];
    for (text, problem) in [
        (r#"{"id": [1]}"#, "lacks input `x`"),
        (r#"{"id": [1], "x": [[1, 2]], "y": 1}"#, "no input `y`"),
        (r#"{"id": [1], "id:0": [1]}"#, "twice"),
        (r#"{"id": [1.5], "x": [[1, 2]]}"#, "`id` must be int32[n]: 1.5 is not an integer"),
        (r#"{"id": [3000000000], "x": [[1, 2]]}"#, "outside the range"),
        (r#"{"id": [1], "x": [[1, 1e60]]}"#, "too large"),
        (r#"{"id": [1], "x": [1, 2]}"#, "float32[n, 2]: the feed has shape [2]"),
        (r#"{"id": [1, 2], "x": [[1, 2], [3]]}"#, "beside a list of 2"),
        (r#"{"id": [1, 2], "x": [[1, 2]]}"#, "2 in input `id`, but 1 in input `x`"),
        (r#"[{"id": 1, "x": [1, 2]}, {"id": 1}]"#, "example 2: `x` is missing"),
    ] {
        let error = bound(Feed::from_json(text), &ports).unwrap_err();
        assert!(error.message().contains(problem), "{error}");
    }
    let optional = ["x".to_owned(), "unused:0".to_owned()];
    assert_eq!(Feed::from_json(r#"{"id": [], "unused": 1}"#).unwrap().bind(&ports, &optional).unwrap()[1], None);
    assert!(read("f.jsonl", "{\"id\": 1}\n\n{oops\n").unwrap_err().message().contains("line 3"));
}

#[test]
fn serving_examples_become_serialised_examples() {
    let feed = Feed::from_json(r#"{"context": {"age": 3}, "examples": [{"x": [1, 0.5]}]}"#);
    let tensors = bound(feed, &[port("inputs", DType::String, &["n"])]).unwrap();
    let features = tf::Example::decode(tensors[0].element_bytes(0)).unwrap().features.unwrap().feature;
    assert_eq!(features["age"].kind, Some(Kind::Int64List(tf::Int64List { value: vec![3] })));
    assert_eq!(features["x"].kind, Some(Kind::FloatList(tf::FloatList { value: vec![1.0, 0.5] })));
}

#[test]
fn warm_up_requests_make_one_batch() {
    let log = |value: f32| {
        let dim = vec![tf::tensor_shape_proto::Dim { size: 1, ..Default::default() }];
        let tensor_shape = Some(tf::TensorShapeProto { dim, unknown_rank: false });
        let x = tf::TensorFields { dtype: 1, tensor_shape, float_val: vec![value], ..Default::default() }.into();
        let model_spec = Some(tf::ModelSpec { name: "m".into(), signature_name: "rank".into() });
        let request = Some(tf::PredictRequest { model_spec, inputs: [("x".into(), x)].into(), output_filter: vec![] });
        let log_type = Some(LogType::PredictLog(tf::PredictLog { request, response: None }));
        record(&tf::PredictionLog { log_type }.encode_to_vec())
    };
    let feed = read("tf_serving_warmup_requests", [log(1.0), log(2.0)].concat()).unwrap();
    assert_eq!(feed.signature_name(), Some("rank"));
    assert_eq!(feed.tensor("x", DType::F32).unwrap(), Tensor::vector(vec![1f32, 2.0]));
}

#[test]
fn ids_that_a_narrow_float_has_rounded_are_refused() {
    let ids = |floats| bound(Ok(Feed::from_iter([("x", floats)])), &[port("x", DType::I64, &["n"])]);
    assert_eq!(ids(Tensor::vector(vec![16_777_215f32])).unwrap(), [Tensor::vector(vec![16_777_215i64])]);
    for rounded in [Tensor::vector(vec![16_777_216f32]), Tensor::vector(vec![f16::from_f32(2049.0)])] {
        assert!(ids(rounded).unwrap_err().message().contains("not an exact integer"));
    }
}

#[test]
fn the_components_of_ragged_features_are_not_put_end_to_end() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("part.json");
    std::fs::write(&path, r#"{"values": [7, 8, 9], "splits": [0, 3]}"#).unwrap();
    let feed = Feed::read_all([&path, &path]).unwrap();
    assert_eq!(feed.parts().unwrap(), [Feed::read(&path).unwrap(), Feed::read(&path).unwrap()]);
    let ports = [port("values", DType::I64, &["n"]), port("splits", DType::I64, &["m"])];
    assert!(bound(Ok(feed), &ports).unwrap_err().message().contains("no single batch"));
}
