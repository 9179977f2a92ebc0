//! The header of the file, and the tables that its ops refer to.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use tfport_ir::{Diagnostic, Result};

use crate::cursor::{Cursor, entry};
use crate::damaged;

const MAGIC: &[u8] = b"ML\xefR";
/// The major and minor versions of StableHLO that are read. A patch changes no op.
const OLDEST: [u32; 2] = [0, 9];
const NEWEST: [u32; 2] = [1, 20];

/// The versions of the bytecode, by what each one brought.
pub(crate) mod since {
    pub const DIALECT_VERSIONS: usize = 1;
    pub const REGION_SECTIONS: usize = 2;
    pub const USE_ORDERS: usize = 3;
    pub const OPTIONAL_LOCATIONS: usize = 4;
    pub const PROPERTIES: usize = 5;
    pub const NEWEST: usize = 6;
}

mod id {
    pub const STRINGS: usize = 0;
    pub const DIALECTS: usize = 1;
    pub const ENTRIES: usize = 2;
    pub const ENTRY_SIZES: usize = 3;
    pub const OPERATIONS: usize = 4;
    pub const PROPERTIES: usize = 8;
}

/// Who defines the encoding of an attribute or a type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Builtin,
    Vhlo,
    Other,
}

/// An attribute or a type that is yet to be decoded.
#[derive(Clone, Copy)]
pub(crate) struct Encoded<'a> {
    pub dialect: Dialect,
    pub content: Cursor<'a>,
}

/// The name of a kind of op, such as `vhlo` and `add_v1`.
pub(crate) struct OperationName {
    pub dialect: Arc<str>,
    pub name: Arc<str>,
}

pub(crate) struct Sections<'a> {
    pub file: &'a Bytes,
    /// Of the bytecode.
    pub version: usize,
    pub strings: Vec<Arc<str>>,
    pub names: Vec<OperationName>,
    pub attributes: Vec<Encoded<'a>>,
    pub types: Vec<Encoded<'a>>,
    pub properties: Vec<Cursor<'a>>,
    pub operations: Cursor<'a>,
}

impl<'a> Sections<'a> {
    pub fn read(file: &'a Bytes) -> Result<Self> {
        let mut cursor = Cursor::new(file);
        let version = header(&mut cursor)?;
        let mut found = [Cursor::default(); id::PROPERTIES + 1];
        while !cursor.rest().is_empty() {
            let (id, content) = cursor.section()?;
            *found.get_mut(usize::from(id)).ok_or_else(|| damaged("a section is of no known kind"))? = content;
        }
        let strings = strings(found[id::STRINGS])?;
        let dialects = dialects(&mut found[id::DIALECTS], version, &strings)?;
        let names = operation_names(found[id::DIALECTS], version, &strings, &dialects)?;
        let [attributes, types] = entries(found[id::ENTRY_SIZES], found[id::ENTRIES], &dialects)?;
        let has_properties = !found[id::PROPERTIES].rest().is_empty();
        let properties = if has_properties { found[id::PROPERTIES].list(Cursor::blob)? } else { Vec::new() };
        Ok(Self { file, version, strings, names, attributes, types, properties, operations: found[id::OPERATIONS] })
    }
}

/// Checks who wrote the file, and gives the version of its bytecode.
fn header(cursor: &mut Cursor<'_>) -> Result<usize> {
    if cursor.take(MAGIC.len())?.rest() != MAGIC {
        return Err(damaged("it is not MLIR's bytecode"));
    }
    let version = cursor.number()?;
    let length = cursor.rest().iter().take(100).take_while(|&&byte| byte != 0).count();
    let producer = String::from_utf8_lossy(&cursor.take(length + 1)?.rest()[..length]);
    let Some(stated) = producer.strip_prefix("StableHLO_v") else {
        return Err(damaged(format_args!("it was written by `{producer}`, and is no portable artifact")));
    };
    let numbers = stated.split('.').map_while(|number| number.parse::<u32>().ok()).collect_array::<3>();
    if numbers.is_none_or(|[major, minor, _]| !(OLDEST..=NEWEST).contains(&[major, minor])) {
        let [oldest, newest] = [OLDEST, NEWEST].map(|version| version.iter().join("."));
        let problem =
            format!("StableHLO {stated} is not supported: the versions that are read are {oldest} to {newest}");
        return Err(Diagnostic::new(problem.as_str()).with_help("use a later tfport, or export with an earlier JAX"));
    }
    if version > since::NEWEST {
        return Err(damaged(format_args!("StableHLO {stated} does not write version {version} of the bytecode")));
    }
    Ok(version)
}

/// The lengths come last string first, and each counts a closing zero.
fn strings(mut section: Cursor<'_>) -> Result<Vec<Arc<str>>> {
    let lengths = section.list(Cursor::number)?;
    let string = |length: usize| {
        let (_, text) = section.take(length)?.rest().split_last().ok_or_else(|| damaged("a string has no end"))?;
        Ok(String::from_utf8_lossy(text).into())
    };
    lengths.into_iter().rev().map(string).collect()
}

fn dialects(section: &mut Cursor<'_>, version: usize, strings: &[Arc<str>]) -> Result<Vec<Arc<str>>> {
    section.list(|section| {
        if version < since::DIALECT_VERSIONS {
            return entry(strings, section.number()?).cloned();
        }
        let name = section.flagged()?;
        if name.flag {
            section.section()?;
        }
        entry(strings, name.number).cloned()
    })
}

fn operation_names(
    mut section: Cursor<'_>,
    version: usize,
    strings: &[Arc<str>],
    dialects: &[Arc<str>],
) -> Result<Vec<OperationName>> {
    if version >= since::OPTIONAL_LOCATIONS {
        // Their number.
        section.number()?;
    }
    let mut names = Vec::new();
    while !section.rest().is_empty() {
        let dialect = entry(dialects, section.number()?)?;
        names.extend(section.list(|section| {
            let index = if version >= since::PROPERTIES { section.flagged()?.number } else { section.number()? };
            Ok(OperationName { dialect: dialect.clone(), name: entry(strings, index)?.clone() })
        })?);
    }
    Ok(names)
}

/// The attributes and the types, which lie end to end in `contents`.
fn entries<'a>(
    mut sizes: Cursor<'a>,
    mut contents: Cursor<'a>,
    dialects: &[Arc<str>],
) -> Result<[Vec<Encoded<'a>>; 2]> {
    let attribute_count = sizes.number()?;
    let type_count = sizes.number()?;
    let mut all = Vec::new();
    while !sizes.rest().is_empty() {
        let owner = match &**entry(dialects, sizes.number()?)? {
            "builtin" => Dialect::Builtin,
            "vhlo" => Dialect::Vhlo,
            _ => Dialect::Other,
        };
        all.extend(sizes.list(|sizes| {
            let size = sizes.flagged()?;
            // Without the flag, the entry is in MLIR's text form.
            let dialect = if size.flag { owner } else { Dialect::Other };
            Ok(Encoded { dialect, content: contents.take(size.number)? })
        })?);
    }
    if attribute_count.checked_add(type_count) != Some(all.len()) {
        return Err(damaged("its attributes and types are miscounted"));
    }
    let types = all.split_off(attribute_count);
    Ok([all, types])
}
