//! The section that holds the ops.

use std::sync::Arc;

use tfport_ir::{Result, ensure};

use crate::attributes::Decoder;
use crate::cursor::{Cursor, entry};
use crate::sections::{OperationName, Sections, since};
use crate::{Attribute, MAX_NESTING, MAX_OPERATIONS, Operation, Region, Slot, ValueId, damaged, too_deep, too_large};

/// A line for each version of an op whose attributes matter: its name, and theirs in the order of the file.
const PROPERTIES: &str = include_str!("properties.txt");
const MAX_NAME: usize = 200;

/// The bits that say which parts an op has.
mod has {
    pub const DICTIONARY: u8 = 1;
    pub const RESULTS: u8 = 2;
    pub const OPERANDS: u8 = 4;
    pub const SUCCESSORS: u8 = 8;
    pub const REGIONS: u8 = 16;
    pub const USE_ORDERS: u8 = 32;
    pub const PROPERTIES: u8 = 64;
}

/// The ops directly inside the module, and how many values there are in all.
pub(crate) fn read<'a>(sections: &'a Sections<'a>) -> Result<(Vec<Operation>, usize)> {
    let mut reader = Reader {
        sections,
        decoder: Decoder::new(sections)?,
        kinds: vec![None; sections.names.len()],
        scopes: vec![Scope::default()],
        depth: 0,
        value_count: 0,
        operation_count: 0,
    };
    let mut cursor = sections.operations;
    let module = reader.block(&mut cursor)?.operations.pop().filter(|only| &*only.name == "builtin.module");
    let body = module.and_then(|mut module| module.regions.pop()).ok_or_else(|| damaged("it holds no module"))?;
    Ok((body.operations, reader.value_count))
}

/// What all ops of one name share.
#[derive(Clone)]
struct Kind {
    name: Arc<str>,
    /// The names of its properties, with spaces between them.
    properties: &'static str,
}

impl Kind {
    fn of(OperationName { dialect, name }: &OperationName) -> Result<Self> {
        ensure!(dialect.len() + name.len() <= MAX_NAME, "the name of an op has more than {MAX_NAME} bytes");
        if &**dialect != "vhlo" {
            return Ok(Self { name: format!("{dialect}.{name}").into(), properties: "" });
        }
        let row = PROPERTIES.lines().filter_map(|line| line.split_once(' ')).find(|(listed, _)| *listed == &**name);
        let unversioned = name.rsplit_once("_v").map_or(&**name, |(stem, _)| stem);
        Ok(Self { name: unversioned.into(), properties: row.map_or("", |(_, properties)| properties) })
    }
}

/// The values of an open region. The file numbers them from `first`, and those of the regions inside from `end`.
#[derive(Default)]
struct Scope {
    first: usize,
    end: usize,
    defined: Vec<ValueId>,
}

struct Reader<'a> {
    sections: &'a Sections<'a>,
    decoder: Decoder<'a>,
    kinds: Vec<Option<Kind>>,
    /// Those whose values can be used here, the outermost first.
    scopes: Vec<Scope>,
    depth: usize,
    value_count: usize,
    operation_count: usize,
}

impl Reader<'_> {
    fn region(&mut self, cursor: &mut Cursor<'_>) -> Result<Region> {
        match cursor.number()? {
            0 => return Ok(Region::default()),
            1 => {}
            _ => return Err(damaged("a region has several blocks")),
        }
        let first = self.scopes.last().map_or(0, |outer| outer.end);
        self.scopes.push(Scope { first, end: first.saturating_add(cursor.number()?), defined: Vec::new() });
        let region = self.block(cursor)?;
        self.scopes.pop();
        Ok(region)
    }

    fn block(&mut self, cursor: &mut Cursor<'_>) -> Result<Region> {
        let head = cursor.flagged()?;
        let arguments = if head.flag { self.arguments(cursor)? } else { Vec::new() };
        let mut operations = (0..head.number).map(|_| self.operation(cursor)).collect::<Result<Vec<_>>>()?;
        let returned = operations.pop_if(|last| &*last.name == "return").map(|last| last.operands);
        Ok(Region { arguments, operations, returned: returned.unwrap_or_default() })
    }

    fn arguments(&mut self, cursor: &mut Cursor<'_>) -> Result<Vec<Slot>> {
        let version = self.sections.version;
        let types = cursor.list(|cursor| {
            if version < since::OPTIONAL_LOCATIONS {
                let ty = cursor.number()?;
                return cursor.number().map(|_location| ty);
            }
            let ty = cursor.flagged()?;
            if ty.flag { cursor.number().map(|_location| ty.number) } else { Ok(ty.number) }
        })?;
        if version >= since::USE_ORDERS && cursor.byte()? != 0 {
            skip_use_orders(cursor, types.len())?;
        }
        self.define(&types)
    }

    fn define(&mut self, types: &[usize]) -> Result<Vec<Slot>> {
        let ids = self.value_count..self.value_count + types.len();
        self.value_count = ids.end;
        self.scopes.last_mut().expect("a block is in a region").defined.extend(ids.clone());
        ids.zip(types).map(|(id, &ty)| Ok(Slot { id, ty: self.decoder.ty(ty)? })).collect()
    }

    fn value(&self, number: usize) -> Result<ValueId> {
        let scope = self.scopes.iter().rfind(|scope| scope.first <= number);
        let id = scope.and_then(|scope| scope.defined.get(number - scope.first));
        id.copied().ok_or_else(|| damaged("a value is used before it is defined"))
    }

    fn kind(&mut self, index: usize) -> Result<Kind> {
        let name = entry(&self.sections.names, index)?;
        match &mut self.kinds[index] {
            Some(known) => Ok(known.clone()),
            unknown => Ok(unknown.insert(Kind::of(name)?).clone()),
        }
    }

    fn operation(&mut self, cursor: &mut Cursor<'_>) -> Result<Operation> {
        self.operation_count += 1;
        if self.operation_count > MAX_OPERATIONS {
            return Err(too_large());
        }
        let kind = self.kind(cursor.number()?)?;
        let parts = cursor.byte()?;
        let has = |part: u8| parts & part != 0;
        let _location = cursor.number()?;
        let dictionary = if has(has::DICTIONARY) { self.decoder.attribute(cursor)? } else { Attribute::Other };
        let properties = if has(has::PROPERTIES) { self.properties(cursor.number()?, &kind)? } else { Vec::new() };
        let types = if has(has::RESULTS) { cursor.list(Cursor::number)? } else { Vec::new() };
        let operands =
            if has(has::OPERANDS) { cursor.list(|cursor| self.value(cursor.number()?))? } else { Vec::new() };
        if has(has::SUCCESSORS) {
            return Err(damaged("an op jumps to another block"));
        }
        if has(has::USE_ORDERS) {
            skip_use_orders(cursor, types.len())?;
        }
        let regions = if has(has::REGIONS) { self.regions(cursor)? } else { Vec::new() };
        Ok(Operation { name: kind.name, operands, results: self.define(&types)?, regions, properties, dictionary })
    }

    fn properties(&mut self, index: usize, kind: &Kind) -> Result<Vec<(&'static str, Attribute)>> {
        let mut content = *entry(&self.sections.properties, index)?;
        kind.properties.split_whitespace().map(|name| Ok((name, self.decoder.attribute(&mut content)?))).collect()
    }

    fn regions(&mut self, cursor: &mut Cursor<'_>) -> Result<Vec<Region>> {
        if self.depth == MAX_NESTING {
            return Err(too_deep());
        }
        let head = cursor.flagged()?;
        // Regions that use no value from outside number theirs anew, and have a section to themselves.
        let is_isolated = head.flag;
        let outer = is_isolated.then(|| std::mem::take(&mut self.scopes));
        let has_section = is_isolated && self.sections.version >= since::REGION_SECTIONS;
        let mut section = if has_section { Some(cursor.section()?.1) } else { None };
        let cursor = section.as_mut().unwrap_or(cursor);
        self.depth += 1;
        let regions = (0..head.number).map(|_| self.region(cursor)).collect();
        self.depth -= 1;
        if let Some(outer) = outer {
            self.scopes = outer;
        }
        regions
    }
}

/// MLIR keeps the order in which it lists the uses of each of `count` values, which changes no result.
fn skip_use_orders(cursor: &mut Cursor<'_>, count: usize) -> Result<()> {
    let orders = if count > 1 { cursor.number()? } else { 1 };
    for _ in 0..orders {
        if count > 1 {
            let _value = cursor.number()?;
        }
        for _ in 0..cursor.flagged()?.number {
            cursor.number()?;
        }
    }
    Ok(())
}
