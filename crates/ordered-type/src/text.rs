//! Vespa's spelling of a type. Dimensions are written, and read, in TensorFlow's order; Vespa accepts any order.

use std::fmt;
use std::str::FromStr;

use crate::{CellType, Dimension, Error, OrderedType};

impl fmt::Display for OrderedType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cell_type() {
            CellType::Double => f.write_str("tensor(")?,
            cell_type => write!(f, "tensor<{cell_type}>(")?,
        }
        for (axis, dimension) in self.dimensions().iter().enumerate() {
            write!(f, "{}{dimension}", if axis == 0 { "" } else { "," })?;
        }
        f.write_str(")")
    }
}

impl FromStr for OrderedType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (cell_type, dimensions) = parse(text).map_err(|reason| Error::Syntax { text: text.into(), reason })?;
        Ok(Self::new(dimensions)?.with_cell_type(cell_type))
    }
}

fn parse(text: &str) -> Result<(CellType, Vec<Dimension>), &'static str> {
    let rest = text.trim().strip_prefix("tensor").ok_or("it does not start with `tensor`")?;
    let (cells, list) = enclosed(rest, '(', ')').ok_or("its dimensions are not in parentheses")?;
    let cell_type = match enclosed(cells, '<', '>') {
        None if cells.is_empty() => Some(CellType::Double),
        Some(("", name)) => CellType::ALL.into_iter().find(|cell_type| cell_type.name() == name),
        _ => None,
    };
    let dimensions = if list.is_empty() { Ok(Vec::new()) } else { list.split(',').map(parse_dimension).collect() };
    Ok((cell_type.ok_or("its cell type is not double, float, bfloat16 or int8")?, dimensions?))
}

fn parse_dimension(text: &str) -> Result<Dimension, &'static str> {
    match (enclosed(text, '[', ']'), enclosed(text, '{', '}')) {
        (Some((name, "")), _) => Ok(Dimension::unbound(name)),
        (Some((name, size)), _) if size.bytes().all(|byte| byte.is_ascii_digit()) => {
            Ok(Dimension::indexed(name, size.parse().map_err(|_| "a size is too large")?))
        }
        (_, Some((name, ""))) => Ok(Dimension::mapped(name)),
        _ => Err("a dimension is not of the form `x[3]`, `x[]` or `x{}`"),
    }
}

/// What comes before `open`, and what lies between it and a final `close`.
fn enclosed(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    let (before, inside) = text.trim().strip_suffix(close)?.split_once(open)?;
    Some((before.trim(), inside.trim()))
}
