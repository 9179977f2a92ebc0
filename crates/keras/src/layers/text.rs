//! `TextVectorization`: standardising, splitting, n-grams, and the lookup.

use tfport_ir::{Result, ensure};
use tfport_tensor::{DType, Tensor};

use super::Table;
use super::encoding::{Encoding, Mode};
use super::lookup::{Specials, Vocabulary};
use crate::call::{Arg, Call};
use crate::net::Val;
use crate::unsupported;

pub const LAYERS: Table = &[("TextVectorization", vectorise)];

/// All of ASCII's.
const PUNCTUATION: &str = r"[!-/:-@\[-`{-~]";

/// The tokens of all texts, and where each text's start.
struct Tokens<'a> {
    values: Val<'a>,
    splits: Val<'a>,
}

fn standardised<'a>(call: &Call<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let stripped = |x: Val<'a>| x.node("StaticRegexReplace").attr("pattern", PUNCTUATION).attr("rewrite", "").one();
    match call.settings.optional("standardize")? {
        None => Ok(x),
        Some("lower") => Ok(x.op("StringLower")),
        Some("strip_punctuation") => Ok(stripped(x)),
        Some("lower_and_strip_punctuation") => Ok(stripped(x.op("StringLower"))),
        Some(_) => Err(call.settings.refuse("standardize")),
    }
}

fn words(texts: Val<'_>) -> Tokens<'_> {
    let net = texts.net;
    let [indices, values] = net.node("StringSplitV2", &[texts, net.text(b"")]).first();
    let operands = [indices.at(1, 0), texts.dim(0).cast(DType::I64), net.constant(Tensor::zeros(DType::I64, &[0]))];
    let ends = net.node("DenseBincount", &operands).one().with("Cumsum", net.int(0));
    Tokens { values, splits: net.concat(&[ends.number(0.0).expand(0), ends], 0) }
}

fn characters(texts: Val<'_>) -> Tokens<'_> {
    let net = texts.net;
    let [splits, points] = texts.node("UnicodeDecode").attr("input_encoding", "UTF-8").first();
    let one_each = net.count_to(points.dim(0) + 1.0).cast(DType::I64);
    Tokens { values: net.node("UnicodeEncode", &[points, one_each]).attr("output_encoding", "UTF-8").one(), splits }
}

fn ngrams<'a>(call: &Call<'a>, tokens: Tokens<'a>) -> Result<Tokens<'a>> {
    let widths = match call.settings.optional::<&serde_json::Value>("ngrams")? {
        None => return Ok(tokens),
        Some(listed) if listed.is_array() => call.settings.get("ngrams")?,
        Some(_) => (1..=call.settings.sizes("ngrams", 1)?[0]).collect::<Vec<i64>>(),
    };
    let node = call.net.node("StringNGrams", &[tokens.values, tokens.splits]).attr("ngram_widths", widths);
    let node = node.attr("separator", " ").attr("left_pad", "").attr("right_pad", "").attr("pad_width", 0);
    let [values, splits] = node.attr("preserve_short_sequences", false).first();
    Ok(Tokens { values, splits })
}

/// Each text's indices in a row of `length`, or of the longest one's.
fn padded<'a>(indices: Tokens<'a>, length: Option<i64>) -> Val<'a> {
    let net = indices.values.net;
    let shape = net.ints(&[-1, length.unwrap_or(-1)]).cast(DType::I64);
    let node = net.node("RaggedTensorToTensor", &[shape, indices.values, indices.values.number(0.0), indices.splits]);
    node.attr("num_row_partition_tensors", 1).attr("row_partition_types", vec!["ROW_SPLITS"]).one()
}

/// The input has its tokens already.
fn of_tokens<'a>(call: &Call<'a>, indices: Val<'a>, encoding: Encoding, length: Option<i64>) -> Result<Val<'a>> {
    call.settings.require_off(&["ngrams"])?;
    let Some(length) = length.filter(|_| encoding.mode == Mode::Int) else {
        return encoding.apply(call, indices, None);
    };
    let mut margins = vec![[0, 0]; indices.axis(-1)? as usize];
    margins.push([0, length]);
    Ok(indices.with("Pad", call.net.pairs(&margins)).slice(-1, 0, Some(length)))
}

fn vectorise<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.require_off(&["ragged"])?;
    let specials = Specials { mask: Some(Vec::new()), unknown: Some(b"[UNK]".to_vec()), unknown_count: 1 };
    let vocabulary = Vocabulary::read(call, DType::String, specials)?;
    let encoding = vocabulary.encoding;
    let length = call.settings.optional("output_sequence_length")?;
    let x = standardised(call, call.unconverted_input()?)?;
    let split = match call.settings.optional("split")? {
        Some("whitespace") => words,
        Some("character") => characters,
        Some(_) => return Err(call.settings.refuse("split")),
        None => {
            return Ok(vocabulary
                .weighted(call, of_tokens(call, vocabulary.indices(call, x)?, encoding, length)?)?
                .into());
        }
    };
    let texts = if x.rank() == 2 { x.squeeze(1) } else { x };
    ensure!(texts.rank() == 1, "the layer takes one text for each example");
    let tokens = ngrams(call, split(texts))?;
    let indices = Tokens { values: vocabulary.indices(call, tokens.values)?, ..tokens };
    let y = match encoding.mode {
        Mode::Int => padded(indices, length),
        Mode::OneHot => return Err(unsupported("splitting text into one-hot rows")),
        Mode::MultiHot | Mode::Count | Mode::TfIdf => {
            encoding.count("RaggedBincount", &[indices.splits, indices.values], None)
        }
    };
    Ok(vocabulary.weighted(call, y)?.into())
}
