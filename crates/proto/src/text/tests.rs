use super::*;
use crate::tensorflow::{AssetFileDef, DataType, collection_def};
use prost::Message;

const CLEAN: &str = r#"node { name: "y" op: "Relu" input: "a" input: "b" attr { key: "T" value { type: DT_FLOAT } } }"#;

fn graph(text: &str) -> Result<GraphDef, TextError> {
    parse(text.as_bytes())
}

#[test]
fn spellings_do_not_matter() {
    for text in [
        "\u{feff}# } \"\r\nnode: <\r\nname: 'y', op: \"Re\" 'lu'; input: ['a', 'b'] attr [{key: 'T' value {type: 1}}] >",
        r#"node { name: "\171" op: "\x52elu" input: "\u0061" input: "b" attr { key: "T" value { type: DT_FLOAT } }
           device: "/cpu:0" later { a: [1, -2e3] b < c: "}" > [some.extension] { d: - inf } } none: [] }"#,
    ] {
        assert_eq!(graph(text), graph(CLEAN), "{text}");
    }
    assert_eq!(graph(CLEAN).unwrap().node[0].input, ["a", "b"]);
}

#[test]
fn numbers_take_their_fields_types() {
    let text = b"dtype: DT_HALF float_val: [1.5f, -inf, 1e+2, .5] int_val: [-1, 0x10, 010] bool_val: [true, f]
                 int64_val: -9223372036854775808 uint64_val: 18446744073709551615";
    let tensor = parse::<TensorProto>(text).unwrap().fields;
    assert_eq!(tensor.dtype(), DataType::DtHalf);
    assert_eq!(tensor.float_val, [1.5, f32::NEG_INFINITY, 100.0, 0.5]);
    assert_eq!((tensor.int_val, tensor.bool_val), (vec![-1, 16, 8], vec![true, false]));
    assert_eq!((tensor.int64_val, tensor.uint64_val), (vec![i64::MIN], vec![u64::MAX]));
    assert!(parse::<TensorProto>(b"int_val: 2147483648").is_err());
}

#[test]
fn a_bracketed_any_is_packed() {
    let text = b"collection_def { key: 'assets' value { any_list { value {
                   [type.googleapis.com/tensorflow.AssetFileDef] { filename: 'words.txt' } } } } }";
    let meta: MetaGraphDef = parse(text).unwrap();
    let Some(collection_def::Kind::AnyList(list)) = &meta.collection_def["assets"].kind else { panic!("{meta:?}") };
    assert_eq!(list.value[0].type_url, "type.googleapis.com/tensorflow.AssetFileDef");
    assert_eq!(AssetFileDef::decode(list.value[0].value.clone()).unwrap().filename, "words.txt");
}

#[test]
fn errors_give_the_line() {
    assert_eq!(graph("node {\n name: 'x\n}").unwrap_err().to_string(), "line 2: a string is not closed");
    assert_eq!(graph("node {\n\n").unwrap_err().to_string(), "line 3: expected `}`");
    assert!(graph(&"unknown {".repeat(50_000)).unwrap_err().to_string().contains("limit of 100"));
}

#[test]
fn every_truncation_and_mutation_is_read_or_refused() {
    assert!((1..CLEAN.len()).all(|length| graph(&CLEAN[..length]).is_err()));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut text = CLEAN.as_bytes().to_vec();
        text[random.usize(..CLEAN.len())] = random.choice(*b"\\\"'{}<>[]:#-x0\n\xff").unwrap();
        if let Ok(read) = parse::<GraphDef>(&text) {
            assert_eq!(GraphDef::decode(read.encode_to_vec().as_slice()), Ok(read));
        }
    }
}
