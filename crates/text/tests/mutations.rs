//! Recorded models, spoilt at random. Their answers are checked with the other cases of testdata/ops.

use tfport_ir::op::{Framing, Normalizer, Shared, Tokenizer};
use tfport_proto::Message;
use tfport_proto::tensorflow::GraphDef;
use tfport_proto::tensorflow::attr_value::Value;
use tfport_text::{Normalizing, Tokens};

const TEXT: &[u8] = b"The quick foxes, unaffable ## ##s caf\xc3\xa9  \xe4\xbd\xa0\xff\0";
const FRAMING: Framing = Framing { add_begin: true, add_end: true, reverse: false };

/// The largest attribute among the nodes of a case, or of one node.
fn model_of(case: &str) -> Vec<u8> {
    let graph = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/ops/tokenizers.pb")).unwrap();
    let nodes = GraphDef::decode(&*graph).unwrap().node.into_iter();
    let attributes = nodes
        .filter(|node| format!("{}/", node.name).starts_with(&format!("{case}/")))
        .flat_map(|node| node.attr.into_values());
    let contents = attributes.filter_map(|attribute| match attribute.value? {
        Value::S(bytes) => Some(bytes.to_vec()),
        Value::Tensor(tensor) => Some(tensor.tensor_content.to_vec()),
        _ => None,
    });
    contents.max_by_key(Vec::len).unwrap()
}

/// `try_model` reads a model and uses it.
fn spoil(case: &str, rounds: usize, try_model: impl Fn(Shared<Vec<u8>>) -> tfport_ir::Result<()>) {
    let sound = model_of(case);
    try_model(sound.clone().into()).unwrap();
    for length in [0, 3, sound.len() / 2] {
        let refusal = try_model(sound[..length].to_vec().into()).unwrap_err().to_string();
        assert!(refusal.contains("model is damaged"), "{case}: {refusal}");
    }
    let mut random = fastrand::Rng::with_seed(15);
    for round in 0..rounds {
        let mut model = sound.clone();
        // A model's first bytes say where all the others are.
        let (reach, count) = if round % 2 == 0 { (100, 2) } else { (model.len(), 1 + round % 40) };
        (0..count).for_each(|_| model[random.usize(..reach)] = random.u8(..));
        drop(try_model(model.into()));
    }
}

fn cut(tokenizer: Tokenizer) -> tfport_ir::Result<()> {
    tfport_text::tokenizer(&tokenizer)?.cut(TEXT, &mut Tokens::default())
}

#[test]
fn spoilt_models_never_panic() {
    for case in ["fast_wordpiece_text", "fast_wordpiece_words"] {
        spoil(case, 1000, |model| cut(Tokenizer::FastWordPiece(model)));
    }
    for (case, rounds) in [("sentencepiece_unigram", 40), ("sentencepiece_suffix", 500), ("sentencepiece_bpe", 500)] {
        spoil(case, rounds, |model| cut(Tokenizer::SentencePiece { model, framing: FRAMING }));
    }
    spoil("fast_sentencepiece_framed", 1000, |model| cut(Tokenizer::FastSentencePiece { model, framing: FRAMING }));
    spoil("fast_bert/Const", 40, |model| {
        Normalizing::new(&Normalizer::FastBert(model)).map(|table| drop(table.origins(TEXT)))
    });
}
