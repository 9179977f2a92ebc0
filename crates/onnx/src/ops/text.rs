//! The few things that ONNX can do with strings.

use tfport_ir::op::Text;
use tfport_tensor::DType::{self, Bool, I64, String};
use tfport_tensor::Tensor;

use super::{Site, hashes, search, tables};
use crate::net::Wire;

/// `Equal` takes strings from this opset on.
const EQUAL_OPSET: u32 = 19;

pub fn text<'n>(site: &Site<'_, 'n>, text: &Text) -> Wire<'n> {
    let (net, x) = (site.net, site.wire(0));
    match text {
        Text::Format(_) if x.dtype == Bool => net.text(b"false").unless(x, net.text(b"true")),
        Text::Format(_) => x.cast(String),
        Text::Parse(dtype) => {
            // A cast would also take a string that only starts with a number.
            let is_number = x.call("RegexFullMatch").set("pattern", number_pattern(*dtype)).gives(Bool);
            net.fail_if_any(!is_number, "a string is not a number");
            if dtype.is_integer() && dtype.width() < Some(8) {
                let wide = x.cast(I64);
                return wide.failing_if(!wide.equals(wide.cast(*dtype))).cast(*dtype);
            }
            x.cast(*dtype)
        }
        Text::Hash { hash, buckets } => {
            let integers = site.printed_integers(0).expect("other strings are unsupported");
            (hashes::of_decimals(integers, *hash) % buckets.cast_signed()).cast(I64)
        }
        Text::Join(separator) => join(&site.all_wires(), separator),
        Text::ReduceJoin(separator) => {
            let axis = site.rank(0) - 1;
            let count = site.dims(0)[axis].known().expect("an open size is unsupported");
            let parts: Vec<_> = (0..count).map(|index| x.plain_gather(net.int(index), axis as i64)).collect();
            join(&parts, separator)
        }
        Text::RegexFullMatch(pattern) => x.call("RegexFullMatch").set("pattern", pattern.as_str()).gives(Bool),
        Text::ChangeCase { upper, .. } => {
            // The operator takes only a vector that is not empty. The C locale leaves all but ASCII alone.
            let call = net.join(&[net.text(b"a"), x]).call("StringNormalizer").set("locale", "C");
            let call = call.set("case_change_action", if *upper { "UPPER" } else { "LOWER" });
            call.set("is_case_sensitive", true).done().slice(0, 1, i64::MAX).reshape(x.shape())
        }
        _ => unreachable!("it is unsupported"),
    }
}

fn number_pattern(dtype: DType) -> &'static str {
    match dtype {
        _ if dtype.is_float() => r"(?i)\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan|0x[\da-f]+)\s*",
        _ if dtype.is_unsigned() => r"\s*\+?\d+\s*",
        _ => r"\s*[-+]?\d+\s*",
    }
}

pub fn join<'n>(parts: &[Wire<'n>], separator: &[u8]) -> Wire<'n> {
    let append = |a: Wire<'n>, b| a.call("StringConcat").data(b).done();
    let separated = |a: Wire<'n>| if separator.is_empty() { a } else { append(a, a.net.text(separator)) };
    parts[1..].iter().fold(parts[0], |joined, &part| append(separated(joined), part))
}

pub fn equal<'n>(a: Wire<'n>, b: Wire<'n>) -> Wire<'n> {
    if a.net.opset >= EQUAL_OPSET {
        return a.equals(b);
    }
    for (x, other) in [(a, b), (b, a)] {
        let scalar = other.as_constant().filter(|constant| constant.shape().is_empty());
        if let Some(key) = scalar.and_then(|constant| constant.load().and_then(|key| key.reshape(&[1])).ok()) {
            return tables::encode(x, &key.into(), &Tensor::vector(vec![1i64]).into(), Tensor::vector(vec![0i64]))
                .cast(Bool);
        }
    }
    // Equal strings have the same position among the distinct ones.
    let ([_, classes], middle) = (search::unique(a.net.join(&[a, b])), a.flatten().size(0));
    classes.slice(0, 0, middle).reshape(a.shape()).equals(classes.slice(0, middle, i64::MAX).reshape(b.shape()))
}
