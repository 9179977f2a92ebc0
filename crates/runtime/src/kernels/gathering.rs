//! Joins parts on an axis, some of which are looked up in tables on the way.

use std::borrow::Cow;

use tfport_compute::threads;
use tfport_ir::Origin;
use tfport_tensor::{Constant, Sizes, Tensor};

use super::indexing::check_ids;
use super::{around, joined, layout, product};
use crate::error::Result;
use crate::memory::Memory;
use crate::source::{Rows, Source, copy_bytes, integers};

pub(crate) enum Part<'a> {
    Tensor(&'a Tensor),
    Lookup { table: &'a Constant, ids: &'a Tensor, origin: &'a Origin },
}

/// Where one part's bytes come from.
enum Supply<'a> {
    Bytes(&'a [u8]),
    Table { rows: Rows<'a>, ids: Cow<'a, [i64]>, is_far: bool },
}

impl<'a> Part<'a> {
    fn shape(&self) -> Sizes {
        match self {
            Self::Tensor(tensor) => tensor.shape().into(),
            Self::Lookup { table, ids, .. } => joined(&[ids.shape(), &table.shape()[1..]]),
        }
    }

    fn supply(&self) -> Result<Supply<'a>> {
        let (table, ids, origin) = match *self {
            Self::Tensor(tensor) => return Ok(Supply::Bytes(tensor.bytes())),
            Self::Lookup { table, ids, origin } => (table, integers(ids)?, origin),
        };
        check_ids(&ids, table.shape()[0]).map_err(|error| error.at(origin))?;
        let table = Source::Constant(table);
        Ok(Supply::Table { rows: table.rows(product(&table.shape()[1..])), ids, is_far: table.is_far() })
    }
}

pub(crate) fn concat(memory: &mut Memory, parts: &[Part<'_>], axis: usize) -> Result<Tensor> {
    let supplies = parts.iter().map(Part::supply).collect::<Result<Vec<_>>>()?;
    let shapes: Vec<Sizes> = parts.iter().map(Part::shape).collect();
    let shape = layout::joined_shape(shapes.iter().map(|shape| &shape[..]), axis)?;
    let dtype = match parts[0] {
        Part::Tensor(tensor) => tensor.dtype(),
        Part::Lookup { table, .. } => table.dtype(),
    };
    let mut buffer = memory.buffer(dtype, &shape)?;
    let out = buffer.slice::<u8>();
    let [lines, ..] = around(&shape, axis)?;
    let width = out.len() / lines.max(1);
    let waits =
        |supply: &Supply<'_>| if let Supply::Table { ids, is_far: true, .. } = supply { ids.len() * 32 } else { 0 };
    threads::for_rows(out, width, out.len() / 8 + supplies.iter().map(waits).sum::<usize>(), &|first, out| {
        let mut column = 0;
        for supply in &supplies {
            column += supply.write(first, lines, &mut out[column..], width);
        }
    });
    Ok(buffer.finish())
}

impl Supply<'_> {
    /// Writes the part's share of each line of `out`, which are the lines from `first` on among `lines`. Gives the
    /// share's length.
    fn write(&self, first: usize, lines: usize, out: &mut [u8], width: usize) -> usize {
        match self {
            Self::Bytes([]) => 0,
            Self::Bytes(bytes) => {
                let length = bytes.len() / lines;
                for (out, line) in out.chunks_mut(width).zip(bytes[first * length..].chunks_exact(length)) {
                    copy_bytes(line, &mut out[..length]);
                }
                length
            }
            Self::Table { rows, ids, is_far } => {
                let per_line = ids.len() / lines;
                let ids = &ids[first * per_line..][..out.len().div_ceil(width) * per_line];
                let mut index = 0;
                for line in out.chunks_mut(width) {
                    for at in 0..per_line {
                        if *is_far && ids.len() > 1 {
                            rows.look_ahead(index, ids.len(), |later| ids[later] as usize..ids[later] as usize + 1);
                        }
                        rows.copy(ids[index] as usize, &mut line[at * rows.width..][..rows.width]);
                        index += 1;
                    }
                }
                per_line * rows.width
            }
        }
    }
}
