#![no_main]
use tfport_ir::op::{Framing, Normalizer, Shared, Tokenizer};
use tfport_text::{Normalizing, Tokens};

const TEXT: &[u8] = b"The quick fox, ##s caf\xc3\xa9  \xe4\xbd\xa0\xff\0";

// The data is each kind of model in turn. Its end is a text too.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let model = Shared::from(data.to_vec());
    let framing = Framing { add_begin: false, add_end: false, reverse: true };
    let texts = [TEXT, &data[data.len().saturating_sub(64)..]];
    for tokenizer in [
        Tokenizer::Whitespace(model.clone()),
        Tokenizer::FastWordPiece(model.clone()),
        Tokenizer::SentencePiece { model: model.clone(), framing },
        Tokenizer::FastSentencePiece { model: model.clone(), framing },
    ] {
        if let Ok(tokenizer) = tfport_text::tokenizer(&tokenizer) {
            texts.iter().for_each(|text| drop(tokenizer.cut(text, &mut Tokens::default())));
        }
    }
    for normalizer in [Normalizer::FastBert(model), Normalizer::NfkcCasefold, Normalizer::Nfkc, Normalizer::Nfd] {
        if let Ok(normalizing) = Normalizing::new(&normalizer) {
            for text in texts {
                let mut normalised = Vec::new();
                normalizing.normalize(text, &mut normalised);
                normalizing.origins(text);
            }
        }
    }
});
