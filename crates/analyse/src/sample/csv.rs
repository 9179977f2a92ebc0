//! Lines of CSV whose fields suit what a graph does with each column.

use itertools::Itertools;
use tfport_ir::op::{Csv, Text};
use tfport_ir::{Graph, NodeId, Op, Value};
use tfport_model::Result;
use tfport_tensor::{DType, Tensor};

use super::uses::AllUses;
use super::values::Sampler;

/// Lines that the node `parser` can divide.
pub(super) fn lines(
    graph: &Graph,
    uses: &AllUses<'_>,
    parser: NodeId,
    csv: &Csv,
    shape: &[usize],
    sampler: &mut Sampler<'_>,
) -> Result<Tensor> {
    let count = shape.iter().product();
    let mut lines = vec![Vec::new(); count];
    let mut delimiters = 0;
    for (wanted, &position) in csv.columns.iter().enumerate() {
        tfport_ir::ensure!(position < MAX_FIELDS, "a line of CSV would have {position} fields");
        let value = column(graph, parser, wanted).map(|texts| parsed(graph, texts).unwrap_or(texts));
        let dtype = value.map_or(DType::String, |value| graph.ty(value).dtype);
        let fields = sampler.tensor(dtype, &[count], &value.map(|value| uses.get(value)).unwrap_or_default())?;
        for (line, text) in lines.iter_mut().zip(texts(&fields)?) {
            line.extend(std::iter::repeat_n(csv.delimiter, position - delimiters));
            line.extend(escaped(&text, csv));
        }
        delimiters = position;
    }
    Ok(Tensor::strings(shape, lines)?)
}

/// A sample with more fields to a line than this is a mistake.
const MAX_FIELDS: usize = 1 << 20;

/// The texts of one of the wanted columns, if the graph reads them.
fn column(graph: &Graph, parser: NodeId, wanted: usize) -> Option<Value> {
    let picks_it = |&user: &NodeId| {
        let node = graph.node(user);
        let position = || graph.ty(node.inputs[1]).known_contents();
        matches!(node.op, Op::Gather { axis: 1, .. }) && position() == Some(vec![wanted as i64])
    };
    graph.users(parser).find(picks_it).map(|user| Value::new(user, 0))
}

/// The numbers that are read from a column, once its missing fields are filled in.
fn parsed(graph: &Graph, texts: Value) -> Option<Value> {
    let filled = graph.users(texts.node).filter(|&user| graph.node(user).op == Op::Select);
    let mut readers = filled.flat_map(|select| graph.users(select));
    readers.find(|&user| matches!(graph.node(user).op, Op::Text(Text::Parse(_)))).map(|user| Value::new(user, 0))
}

fn texts(fields: &Tensor) -> Result<Vec<Vec<u8>>> {
    Ok(match fields.dtype() {
        DType::String => fields.as_strings()?.iter().map(<[u8]>::to_vec).collect(),
        dtype if dtype.is_float() => fields.to_f64s()?.iter().map(|x| format!("{x:.4}").into_bytes()).collect(),
        _ => fields.to_i64s()?.iter().map(|x| x.to_string().into_bytes()).collect(),
    })
}

/// In quotes if it needs them. Where the format has none, the bytes that need them are left out.
fn escaped(text: &[u8], csv: &Csv) -> Vec<u8> {
    let is_special = |byte: &u8| [csv.delimiter, b'\n', b'\r'].contains(byte) || csv.quotes && *byte == b'"';
    if !csv.quotes || !text.iter().any(is_special) {
        return text.iter().copied().filter(|byte| !is_special(byte)).collect();
    }
    let doubled = text.split(|&byte| byte == b'"').collect_vec().join(&b"\"\""[..]);
    [&b"\""[..], &doubled, b"\""].concat()
}
