//! TensorFlow Text's normalisers. A map of offsets, which is a variant there, is a string of numbers here.

use tfport_ir::op::{Normalizer, Reduce, Text};
use tfport_ir::{Op, Result, bail};
use tfport_tensor::DType;

use super::formula::{Term, outputs};
use super::tokenizers::known_bytes;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("CaseFoldUTF8", case_fold),
    ("NormalizeUTF8 NormalizeUTF8WithOffsetsMap", normalize),
    ("FindSourceOffsets", find_sources),
    ("FastBertNormalize", fast_bert),
];

fn case_fold(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let strings = cx.inputs::<1>()?;
    Ok(cx.emit(Op::Text(Text::Normalize(Normalizer::NfkcCasefold)), &strings)?.into())
}

fn normalize(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let form = match cx.attr::<&str>("normalization_form")?.to_ascii_uppercase().as_str() {
        "NFC" => Normalizer::Nfc,
        "NFD" => Normalizer::Nfd,
        "NFKC" => Normalizer::Nfkc,
        "NFKD" => Normalizer::Nfkd,
        other => bail!("{other:?} is no normal form"),
    };
    let strings = cx.inputs::<1>()?;
    let mut results = vec![cx.emit(Op::Text(Text::Normalize(form.clone())), &strings)?];
    if cx.op().ends_with("Map") {
        results.push(cx.emit(Op::Text(Text::OffsetMap(form)), &strings)?);
    }
    Ok(results.into())
}

/// A vector of maps, as a ragged tensor.
struct Maps<'a> {
    offsets: Term<'a>,
    splits: Term<'a>,
}

/// Running sums that start with a 0.
pub(super) fn running_sums(counts: Term<'_>) -> Term<'_> {
    counts.ints(&[0]).concat(&[counts.map(|b, counts| b.cumsum(counts, 0, false))], 0)
}

fn unpack(maps: Term<'_>) -> Maps<'_> {
    let [indices, digits] = maps.op_many(Op::Text(Text::Split { separator: Vec::new(), max_splits: None }), &[]);
    let rows = indices.pick(1, 0);
    let lengths = rows.int(1).broadcast(&[rows.shape()]).op(Op::Segment(Reduce::Sum), &[rows, maps.size(0)]);
    Maps { offsets: digits.op(Op::Text(Text::Parse(DType::I64)), &[]), splits: running_sums(lengths) }
}

fn find_sources(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let operands = cx.inputs()?;
    outputs(cx, operands, |[maps, wanted, splits]| {
        let [maps, wanted, splits] = [maps, wanted, splits.cast(DType::I64)].map(Term::flatten);
        // TensorFlow Text spends no map on a row without offsets.
        let is_used = splits.part(1, i64::MAX).greater(splits.part(0, -1)).cast(DType::I64);
        let used_before = running_sums(is_used);
        is_used
            .reduce(Reduce::Sum, &[0], false)
            .equals(maps.size(0))
            .require("each map needs one row of offsets that is not empty");
        let map = used_before.gather(splits.op(Op::SegmentIds, &[]), 0);
        let Maps { offsets, splits } = unpack(maps);
        let first = splits.gather(map, 0);
        let last = splits.gather(map + 1, 0) - 1;
        [offsets.gather(first + wanted.max(0).min(last - first), 0).unless(wanted.less(0), 0)]
    })
}

fn fast_bert(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let normalizer = Normalizer::FastBert(known_bytes(cx, 1, "normaliser's model")?.into());
    // A damaged model is refused now, and not at the first run.
    tfport_text::Normalizing::new(&normalizer)?;
    let gives_offsets = cx.attr_or("get_offsets", false)?;
    let strings = cx.input(0)?;
    outputs(cx, [strings], |[strings]| {
        let strings = strings.with_rank(1);
        let Maps { offsets, splits } = if gives_offsets {
            unpack(strings.op(Op::Text(Text::OffsetMap(normalizer.clone())), &[]))
        } else {
            Maps { offsets: strings.ints(&[]), splits: strings.int(0).broadcast(&[strings.size(0) + 1]) }
        };
        [strings.op(Op::Text(Text::Normalize(normalizer)), &[]), offsets, splits]
    })
}
