//! TensorFlow Text's SentencePiece. A handle holds the serialised model.

use std::sync::Arc;

use itertools::Itertools;
use tfport_ir::op::{Framing, Tokenizer};
use tfport_ir::{Diagnostic, Op, Result, Shard, Table, TableSpec, ensure};
use tfport_tensor::{DType, Tensor};
use tfport_text::Vocabulary;

use super::tokenizers::{known_bytes, tokenize};
use super::variables::declare;
use super::{Lowering, Ops, Outputs};
use crate::import::resources::ResourceKind;
use crate::import::val::Val;

pub(super) const OPS: Ops = &[
    ("SentencepieceOp", handle),
    ("SentencepieceTokenizeOp SentencepieceTokenizeWithOffsetsOp", encode),
    ("TFText>FastSentencepieceTokenize", encode_fast),
    ("SentencepieceVocabSizeOp", vocabulary_size),
    ("SentencepieceIdToStringOp", id_to_piece),
    ("SentencepieceStringToIdOp", piece_to_id),
];

fn handle(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["use_node_name_sharing"]);
    let model = Tensor::strings(&[], [cx.attr_or::<&[u8]>("model", b"")?])?;
    Ok(Val::Resource(declare(cx, ResourceKind::Variable, Some(Op::Const(model.into())))?).into())
}

fn model(cx: &mut Lowering<'_>) -> Result<Vec<u8>> {
    let held = cx.read(cx.resource(0)?)?;
    let held = cx.known_tensor(held, "SentencePiece model")?;
    ensure!(held.dtype() == DType::String && held.len() == 1, "the handle is not that of a SentencePiece model");
    Ok(held.element_bytes(0).into())
}

fn framing(cx: &mut Lowering<'_>) -> Result<Framing> {
    let mut flag = |operand, what| {
        let flag = cx.input(operand)?;
        cx.known_int(flag, what).map(|flag| flag != 0)
    };
    Ok(Framing { add_begin: flag(4, "add_bos")?, add_end: flag(5, "add_eos")?, reverse: flag(6, "reverse")? })
}

fn encode(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let candidates = cx.input(2)?;
    let is_best_only = cx.known_ints(candidates, "nbest_size")?.iter().all(|size| matches!(size, 0 | 1));
    if !is_best_only || cx.attr_or("return_nbest", false)? {
        return Err(Diagnostic::new(
            "SentencePiece is supported only for the best way to cut a text, and not for samples or lists",
        )
        .with_help("export the model with nbest_size=0 and return_nbest=False"));
    }
    let tokenizer = Tokenizer::SentencePiece { model: model(cx)?.into(), framing: framing(cx)? };
    let strings = cx.input(1)?;
    let tokens = tokenize(cx, strings, tokenizer)?;
    let values = match cx.attr_or("out_type", DType::I32)? {
        DType::String => tokens.texts,
        dtype => cx.cast(tokens.ids, dtype)?,
    };
    let results = [values, cx.cast_to_attr(tokens.splits, "Tsplits", DType::I64)?, tokens.starts, tokens.ends];
    Ok(results.into_iter().take(if cx.op().contains("Offsets") { 4 } else { 2 }).collect())
}

/// This one never samples, whatever its operands say.
fn encode_fast(cx: &mut Lowering<'_>) -> Result<Outputs> {
    ensure!(cx.attr_or("out_type", DType::I32)? == DType::I32, "the fast SentencePiece gives only int32 ids");
    let model = known_bytes(cx, 0, "SentencePiece model")?.into();
    let tokenizer = Tokenizer::FastSentencePiece { model, framing: framing(cx)? };
    let strings = cx.input(1)?;
    let tokens = tokenize(cx, strings, tokenizer)?;
    Ok([tokens.ids, cx.cast_to_attr(tokens.splits, "Tsplits", DType::I32)?].into())
}

fn vocabulary_size(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let size = Vocabulary::read(&model(cx)?)?.texts().len();
    Ok(cx.constant(Tensor::scalar(size as i32)).into())
}

fn id_to_piece(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let vocabulary = Vocabulary::read(&model(cx)?)?;
    let pieces = cx.constant(Tensor::strings(&[vocabulary.texts().len()], vocabulary.texts())?);
    let ids = cx.input(1)?;
    Ok(cx.gather(pieces, ids, 0)?.into())
}

fn piece_to_id(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let vocabulary = Vocabulary::read(&model(cx)?)?;
    let id_of = |piece: &[u8]| vocabulary.id(piece) as i32;
    let keys = Tensor::strings(&[vocabulary.texts().len()], vocabulary.texts())?;
    let values = Tensor::vector(vocabulary.texts().map(id_of).collect_vec());
    let spec = TableSpec {
        key: DType::String,
        key_shape: Vec::new(),
        value: DType::I32,
        value_shape: Vec::new(),
        reserved: Vec::new(),
    };
    let table = Table::new(
        cx.origin().clone(),
        Arc::new(spec),
        vec![Shard { keys: keys.into(), values: values.into() }],
        false,
    )?;
    // No piece is empty.
    let unknown = cx.constant(Tensor::scalar(id_of(b"")));
    let operands = [cx.emit(Op::Table(table.into()), &[])?, cx.input(1)?, unknown];
    Ok(cx.emit(Op::TableLookup, &operands)?.into())
}
