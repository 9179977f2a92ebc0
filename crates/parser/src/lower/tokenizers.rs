//! TensorFlow Text's splitters, and WordPiece.

use tfport_ir::op::{Malformed, Shared, Text, Tokenizer, WordPiece};
use tfport_ir::{Diagnostic, Op, Result, Value, bail, ensure};
use tfport_tensor::DType;

use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("TFText>WhitespaceTokenizeWithOffsetsV2", whitespace),
    ("WhitespaceTokenizeWithOffsets UnicodeScriptTokenizeWithOffsets", code_points),
    ("RegexSplitWithOffsets", regex),
    ("WordpieceTokenizeWithOffsets", word_piece),
    ("FastWordpieceTokenizeWithOffsets", fast_word_piece),
];

/// The results of [`Text::Tokenize`].
pub(super) struct Tokens {
    pub splits: Value,
    pub texts: Value,
    pub ids: Value,
    pub starts: Value,
    pub ends: Value,
}

/// Tokenizes strings of any rank, in their order.
pub(super) fn tokenize(cx: &mut Lowering<'_>, strings: Value, tokenizer: Tokenizer) -> Result<Tokens> {
    if matches!(
        tokenizer,
        Tokenizer::FastWordPiece(_) | Tokenizer::SentencePiece { .. } | Tokenizer::FastSentencePiece { .. }
    ) {
        // A damaged model is refused now, and not at the first run.
        tfport_text::tokenizer(&tokenizer)?;
    }
    let strings = cx.flatten(strings)?;
    let results = cx.emit_many(Op::Text(Text::Tokenize(tokenizer)), &[strings])?;
    Ok(Tokens { splits: results[0], texts: results[1], ids: results[2], starts: results[3], ends: results[4] })
}

/// An operand that must be one constant string, or a constant vector of bytes.
pub(super) fn known_bytes(cx: &mut Lowering<'_>, operand: usize, what: &str) -> Result<Vec<u8>> {
    let value = cx.input(operand)?;
    let tensor = match cx.as_constant(value) {
        Some(model) if model.dtype() == DType::U8 => model.verify().and_then(|()| model.load())?,
        _ => cx.known_tensor(value, what)?,
    };
    match tensor.dtype() {
        DType::U8 => Ok(tensor.bytes().into()),
        DType::String if tensor.len() == 1 => Ok(tensor.element_bytes(0).into()),
        _ => bail!("the {what} must be one string, or bytes"),
    }
}

fn whitespace(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let bitmap = known_bytes(cx, 1, "set of whitespace")?;
    let strings = cx.input(0)?;
    let tokens = tokenize(cx, strings, Tokenizer::Whitespace(bitmap.into()))?;
    Ok([tokens.texts, tokens.splits, cx.cast(tokens.starts, DType::I32)?, cx.cast(tokens.ends, DType::I32)?].into())
}

/// These take and give code points, which their callers decode from strings and encode again.
fn code_points(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [points, splits] = cx.inputs()?;
    let split_type = cx.dtype(splits);
    let by_script = cx.op().starts_with("UnicodeScript");
    let keep_whitespace = cx.attr_or("keep_whitespace", false)?;
    let splits = cx.to_i64(splits)?;
    let operands = [cx.flatten(points)?, cx.flatten(splits)?];
    let strings = cx.emit(Op::Text(Text::Encode(Malformed::Fail)), &operands)?;
    let tokens = tokenize(cx, strings, Tokenizer::Script { by_script, keep_whitespace })?;
    let decode = Text::Decode { malformed: Malformed::Skip, controls_too: false };
    let decoded = cx.emit_many(Op::Text(decode), &[tokens.texts])?;
    Ok([decoded[1], cx.cast(decoded[0], split_type)?, tokens.starts, tokens.ends, cx.cast(tokens.splits, split_type)?]
        .into())
}

fn regex(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let mut pattern = |operand| String::from_utf8(known_bytes(cx, operand, "pattern")?).map_err(Diagnostic::new);
    let delimiter = pattern(1)?;
    let keep = Some(pattern(2)?).filter(|keep| !keep.is_empty());
    let strings = cx.input(0)?;
    let tokens = tokenize(cx, strings, Tokenizer::Regex { delimiter, keep })?;
    Ok([tokens.texts, tokens.starts, tokens.ends, tokens.splits].into())
}

fn word_piece(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let unknown = cx.attr::<&[u8]>("unknown_token")?;
    let max_chars = usize::try_from(cx.attr_or("max_chars_per_token", 0i64)?).unwrap_or(0);
    let options = WordPiece {
        vocabulary: vocabulary(cx)?,
        suffix_indicator: cx.attr::<&[u8]>("suffix_indicator")?.into(),
        max_bytes_per_word: cx.attr("max_bytes_per_word")?,
        max_chars_per_piece: if max_chars == 0 { usize::MAX } else { max_chars },
        unknown: cx.attr::<bool>("use_unknown_token")?.then(|| unknown.into()),
        splits_unknown: cx.attr_or("split_unknown_characters", false)?,
    };
    let words = cx.input(0)?;
    let tokens = tokenize(cx, words, Tokenizer::WordPiece(Shared::from(options)))?;
    let rows = match cx.attr_or("output_row_partition_type", "row_lengths")? {
        "row_splits" => tokens.splits,
        "row_lengths" => {
            let ends = cx.slice_at(tokens.splits, 0, 1, i64::MAX)?;
            let starts = cx.slice_at(tokens.splits, 0, 0, -1)?;
            cx.sub(ends, starts)?
        }
        other => bail!("{other:?} is no way to divide rows"),
    };
    Ok([tokens.texts, rows, tokens.starts, tokens.ends].into())
}

/// The keys of the table in the second operand. One whose id is -1 counts as absent.
fn vocabulary(cx: &mut Lowering<'_>) -> Result<tfport_tensor::Strings> {
    let table = cx.read(cx.resource(1)?)?;
    let Op::Table(table) = &cx.node(table).op else {
        bail!("WordPiece is supported only with a vocabulary that no run changes");
    };
    let is_vocabulary =
        table.spec.key == DType::String && table.spec.value == DType::I64 && table.spec.value_shape.is_empty();
    ensure!(is_vocabulary, "WordPiece needs a table from strings to int64");
    table.constants().try_for_each(|constant| constant.verify())?;
    let ids = table.values()?.load()?.to_i64s()?;
    let keys = table.entries()?.keys.as_strings()?;
    Ok(keys.iter().zip(ids).filter(|(_, id)| *id != -1).map(|(key, _)| key).collect())
}

fn fast_word_piece(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let model = known_bytes(cx, 1, "WordPiece model")?;
    let strings = cx.input(0)?;
    let tokens = tokenize(cx, strings, Tokenizer::FastWordPiece(model.into()))?;
    Ok([tokens.texts, tokens.ids, tokens.splits, tokens.starts, tokens.ends].into())
}
