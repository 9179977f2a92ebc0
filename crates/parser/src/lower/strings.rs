//! Ops on byte strings.

use itertools::Itertools;
use tfport_ir::op::{Binary, Malformed, NGrams, NumberFormat, StringHash, Text};
use tfport_ir::{Builder, Diagnostic, Op, Result, Value, bail, ensure};
use tfport_tensor::{DType, Tensor};

use super::checks::{require_below, require_same_length, require_scalar_or_same_shape};
use super::components::{emit, index_scalar, index_vector, longest, occurrences, sorting_order};
use super::elementwise::reinterpret;
use super::formula::formula;
use super::segments::Rows;
use super::{Lowering, Ops, Outputs, axis};

pub(super) const OPS: Ops = &[
    ("DecodeRaw DecodePaddedRaw", decode_raw),
    ("StringToHashBucket", |cx| hash(cx, StringHash::Legacy)),
    ("StringToHashBucketFast", |cx| hash(cx, StringHash::Fast)),
    ("StringToHashBucketStrong", strong_hash),
    ("AsString", as_string),
    ("StringToNumber", |cx| apply(cx, Text::Parse(cx.attr_or("out_type", DType::F32)?))),
    ("StringJoin", join),
    ("ReduceJoin", reduce_join),
    ("UnsortedSegmentJoin", segment_join),
    ("StringSplit StringSplitV2", split),
    ("StringLower StringUpper", change_case),
    ("StringStrip", |cx| apply(cx, Text::Strip)),
    ("StringLength", |cx| apply(cx, Text::Length { utf8: counts_characters(cx)? })),
    ("Substr", |cx| apply(cx, Text::Substring { utf8: counts_characters(cx)? })),
    ("RegexReplace StaticRegexReplace", regex_replace),
    ("RegexFullMatch StaticRegexFullMatch", regex_full_match),
    ("StringNGrams", ngrams),
    ("UnicodeDecode UnicodeDecodeWithOffsets", decode),
    ("UnicodeEncode", encode),
];

/// An operand that must be one constant string.
pub(super) fn known_bytes(cx: &Lowering<'_>, x: Value, what: &str) -> Result<Vec<u8>> {
    let tensor = cx.known_tensor(x, what)?;
    ensure!(tensor.dtype() == DType::String && tensor.len() == 1, "the {what} must be one string, not {}", cx.ty(x));
    Ok(tensor.element_bytes(0).to_vec())
}

fn literal(b: &mut Builder, bytes: &[u8]) -> Result<Value> {
    Ok(b.constant(Tensor::strings(&[], [bytes])?))
}

fn apply(cx: &mut Lowering<'_>, text: Text) -> Result<Outputs> {
    let operands = cx.all_inputs()?;
    Ok(cx.emit(Op::Text(text), &operands)?.into())
}

fn separator(cx: &Lowering<'_>) -> Result<Vec<u8>> {
    cx.attr_or::<&[u8]>("separator", b"").map(<[u8]>::to_vec)
}

fn counts_characters(cx: &Lowering<'_>) -> Result<bool> {
    match cx.attr_or("unit", "BYTE")? {
        "BYTE" => Ok(false),
        "UTF8_CHAR" => Ok(true),
        unit => bail!("there is no unit {unit:?}"),
    }
}

fn hash(cx: &mut Lowering<'_>, hash: StringHash) -> Result<Outputs> {
    apply(cx, Text::Hash { hash, buckets: cx.attr::<usize>("num_buckets")? as u64 })
}

fn strong_hash(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [first, second] = cx.attr::<Vec<i64>>("key")?[..] else { bail!("the key must be two integers") };
    hash(cx, StringHash::Strong([first, second].map(i64::cast_unsigned)))
}

fn as_string(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let size = |name| cx.attr_or(name, -1i64).map(|size| usize::try_from(size).ok());
    let fill = match cx.attr_or::<&[u8]>("fill", b"")? {
        [] => None,
        [flag @ (b' ' | b'+' | b'-' | b'0' | b'#')] => Some(*flag),
        other => bail!("{:?} is no printf flag", String::from_utf8_lossy(other)),
    };
    let (scientific, shortest) = (cx.attr_or("scientific", false)?, cx.attr_or("shortest", false)?);
    let format = NumberFormat { precision: size("precision")?, scientific, shortest, width: size("width")?, fill };
    ensure!(!(scientific && shortest), "a number cannot be both scientific and shortest");
    ensure!(
        cx.dtype(x).is_float() || !(scientific || shortest || format.precision.is_some()),
        "only floats have a precision or a notation"
    );
    if cx.dtype(x) != DType::String {
        return apply(cx, Text::Format(format));
    }
    let Some(width) = format.width.filter(|&width| width > 0) else { return Ok(x.into()) };
    let (Ok(width), None) = (u16::try_from(width), fill) else {
        bail!("a string is padded only with spaces, to at most 65535")
    };
    let (spaces, length) =
        (literal(cx, &b" ".repeat(width.into()))?, cx.emit(Op::Text(Text::Length { utf8: false }), &[x])?);
    let padding = cx.with_number(Binary::Min, length, width).and_then(|used| skip_bytes(cx, spaces, used))?;
    Ok(cx.emit(Op::Text(Text::Join(Vec::new())), &[padding, x])?.into())
}

fn skip_bytes(b: &mut Builder, x: Value, count: Value) -> Result<Value> {
    let rest = b.scalar_like(count, -1)?;
    b.emit(Op::Text(Text::Substring { utf8: false }), &[x, count, rest])
}

fn join(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let parts = cx.all_inputs()?;
    if let Some(&widest) = parts.iter().max_by_key(|&&part| cx.ty(part).rank()) {
        for &part in &parts {
            require_scalar_or_same_shape(cx, part, widest, "the strings to join must be scalars or have one shape")?;
        }
    }
    apply(cx, Text::Join(separator(cx)?))
}

/// The first axis that is named varies fastest.
fn reduce_join(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, named] = cx.inputs()?;
    let (sizes, one, join) = (cx.sizes(x)?, cx.int(1), Op::Text(Text::ReduceJoin(separator(cx)?)));
    let joined: Vec<_> =
        cx.known_ints(named, "list of axes")?.into_iter().rev().map(|named| axis(named, sizes.len())).try_collect()?;
    ensure!(joined.iter().all_unique(), "an axis is named twice");
    let kept = (0..sizes.len()).filter(|axis| !joined.contains(axis)).collect_vec();
    let length = joined.iter().try_fold(one, |length, &axis| cx.mul(length, sizes[axis]))?;
    let rows = cx.transpose(x, &[&kept[..], &joined].concat())?;
    let rows = cx.reshape_from(rows, &kept.iter().map(|&axis| sizes[axis]).chain([length]).collect_vec())?;
    let result = cx.emit(join, &[rows])?;
    let restored = if cx.attr_or("keep_dims", false)? { joined } else { Vec::new() };
    Ok(restored.into_iter().sorted().try_fold(result, |result, axis| cx.unsqueeze(result, axis))?.into())
}

/// TensorFlow puts the separator before a string only if something has been joined so far. So a segment's strings
/// are laid out in a row, each after a separator if an earlier one is not empty, and the rows are then joined.
fn segment_join(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, ids, count] = cx.inputs()?;
    let rows = Rows::new(cx, x, Some(ids))?;
    let count = index_scalar(cx, count)?;
    let ids = cx.flatten(ids).and_then(|ids| cx.to_i64(ids))?;
    require_same_length(cx, rows.data, ids, "there must be one segment id for each row")?;
    require_below(cx, ids, count, "a segment id is negative, or not below the number of segments")?;
    let order = sorting_order(cx, ids)?;
    let width = occurrences(cx, ids, count).and_then(|lengths| longest(cx, lengths))?;
    let nothing = literal(cx, b"")?;
    let operands = [cx.gather(rows.data, order, 0)?, cx.gather(ids, order, 0)?, count, width, nothing];
    let pieces = cx.emit(Op::RaggedToDense, &operands)?;
    let separator = separator(cx).and_then(|separator| literal(cx, &separator))?;
    let separators = cx.broadcast_like(separator, operands[0])?;
    let separators = cx.emit(Op::RaggedToDense, &[&[separators], &operands[1..]].concat())?;
    let [joined] = formula(cx, [pieces, separators], |[pieces, separators]| {
        let is_text = !pieces.equals(pieces.zero());
        let texts_before = is_text.cast(DType::I64).map(|b, marks| b.cumsum(marks, 1, true));
        let separators = separators.unless(texts_before.equals(0), pieces.zero());
        let separated = separators.op(Op::Text(Text::Join(Vec::new())), &[pieces]);
        [separated.move_axis(1, pieces.rank().saturating_sub(1)).op(Op::Text(Text::ReduceJoin(Vec::new())), &[])]
    })?;
    Ok(rows.restore(cx, joined)?.into())
}

fn split(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x, separator] = cx.inputs()?;
    let (separator, x) = (known_bytes(cx, separator, "separator")?, cx.with_rank(x, 1)?);
    let text = if cx.op() == "StringSplit" {
        Text::SplitAny { delimiters: separator, skip_empty: cx.attr_or("skip_empty", true)? }
    } else {
        Text::Split { separator, max_splits: cx.attr_or("maxsplit", -1i64)?.try_into().ok() }
    };
    Ok(cx.emit_many(Op::Text(text), &[x])?.into())
}

fn change_case(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let encoding = cx.attr_or("encoding", "")?;
    ensure!(matches!(encoding, "" | "utf-8"), "the encoding {encoding:?} is not supported");
    apply(cx, Text::ChangeCase { upper: cx.op() == "StringUpper", utf8: !encoding.is_empty() })
}

/// An attribute of the `Static` ops, and a constant operand of the others.
fn regex_part(cx: &mut Lowering<'_>, name: &str, index: usize) -> Result<Vec<u8>> {
    if cx.op().starts_with("Static") {
        cx.attr::<&[u8]>(name).map(<[u8]>::to_vec)
    } else {
        cx.input(index).and_then(|x| known_bytes(cx, x, name))
    }
}

fn pattern(cx: &mut Lowering<'_>) -> Result<String> {
    String::from_utf8(regex_part(cx, "pattern", 1)?).map_err(|_| Diagnostic::new("the regular expression is not UTF-8"))
}

fn regex_replace(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let text = Text::RegexReplace {
        pattern: pattern(cx)?,
        rewrite: regex_part(cx, "rewrite", 2)?,
        all: cx.attr_or("replace_global", true)?,
    };
    Ok(cx.input(0).and_then(|x| cx.emit(Op::Text(text), &[x]))?.into())
}

fn regex_full_match(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let text = Text::RegexFullMatch(pattern(cx)?);
    Ok(cx.input(0).and_then(|x| cx.emit(Op::Text(text), &[x]))?.into())
}

fn ngrams(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [tokens, splits] = cx.inputs()?;
    let options = NGrams {
        widths: cx.attr("ngram_widths")?,
        separator: separator(cx)?,
        pads: [cx.attr::<&[u8]>("left_pad")?.to_vec(), cx.attr::<&[u8]>("right_pad")?.to_vec()],
        // -1 asks for all the padding that fits.
        pad_width: cx.attr::<i64>("pad_width")?.try_into().unwrap_or(usize::MAX),
        preserve_short: cx.attr("preserve_short_sequences")?,
    };
    let (dtype, operands) = (cx.dtype(splits), [cx.with_rank(tokens, 1)?, index_vector(cx, splits)?]);
    let [grams, splits] = emit(cx, Op::Text(Text::NGrams(options.into())), &operands)?;
    Ok([grams, cx.cast(splits, dtype)?].into())
}

/// Checks that the attribute `encoding` names UTF-8, and reads what to do about malformed input.
fn malformed(cx: &Lowering<'_>, encoding: &str) -> Result<Malformed> {
    let encoding: &str = cx.attr(encoding)?;
    ensure!(
        ["utf-8", "utf8"].iter().any(|name| name.eq_ignore_ascii_case(encoding)),
        "the encoding {encoding:?} is not supported"
    );
    let replacement = u32::try_from(cx.attr_or("replacement_char", 0xfffd_i64)?).ok().and_then(char::from_u32);
    match (cx.attr_or("errors", "replace")?, replacement) {
        ("strict", _) => Ok(Malformed::Fail),
        ("ignore", _) => Ok(Malformed::Skip),
        ("replace", Some(replacement)) => Ok(Malformed::Replace(replacement)),
        (errors, _) => bail!("errors={errors:?} is not supported with this replacement character"),
    }
}

fn decode(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let [x] = cx.inputs()?;
    let text = Text::Decode {
        malformed: malformed(cx, "input_encoding")?,
        controls_too: cx.attr_or("replace_control_characters", false)?,
    };
    let [splits, points, offsets] = cx.flatten(x).and_then(|x| emit(cx, Op::Text(text), &[x]))?;
    let results = [cx.cast_to_attr(splits, "Tsplits", DType::I64)?, points, offsets];
    Ok(results[..if cx.op().ends_with("WithOffsets") { 3 } else { 2 }].to_vec().into())
}

fn encode(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let ([points, splits], text) = (cx.inputs()?, Text::Encode(malformed(cx, "output_encoding")?));
    let operands = [cx.with_rank(points, 1)?, index_vector(cx, splits)?];
    Ok(cx.emit(Op::Text(text), &operands)?.into())
}

fn decode_raw(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (x, dtype) = (cx.input(0)?, cx.attr::<DType>("out_type")?);
    let Some(width) = dtype.width() else { bail!("bytes cannot be decoded as {dtype}") };
    let length = match cx.op() {
        "DecodePaddedRaw" => cx.input(1).and_then(|length| cx.known_int(length, "length"))?.try_into().ok().or(Some(0)),
        _ => None,
    };
    ensure!(length != Some(0), "the length must be positive");
    let bytes = cx.flatten(x).and_then(|flat| cx.emit(Op::Text(Text::Bytes(length)), &[flat]))?;
    let [mut numbers] = formula(cx, [bytes, x], |[bytes, x]| {
        (bytes.size(1) % width).equals(0).require(&format!("the strings' length is not a multiple of {width}"));
        [bytes.reshape(&[x.shape(), bytes.size(1) / width, x.int(width as i64)])]
    })?;
    let last = cx.rank(numbers)? - 1;
    if !cx.attr_or("little_endian", true)? {
        numbers = cx.reverse(numbers, last)?;
    }
    if width == 1 {
        numbers = cx.squeeze(numbers, last)?;
    }
    Ok(if dtype == DType::Bool { cx.cast(numbers, dtype) } else { reinterpret(cx, numbers, dtype) }?.into())
}
