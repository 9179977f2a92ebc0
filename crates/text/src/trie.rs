//! Tries over bytes.

use rustc_hash::FxHashMap;
use tfport_ir::{Result, ensure};

/// A trie as Darts-clone serialises it: a child's place is its parent's, XORed with an offset and with its byte.
pub(crate) struct DoubleArray(Vec<u32>);

/// A node of a [`DoubleArray`].
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub place: u32,
    unit: u32,
}

impl Cursor {
    #[inline]
    fn children(self) -> u32 {
        self.place ^ ((self.unit >> 10) << ((self.unit & 0x200) >> 6))
    }
}

impl DoubleArray {
    pub fn new(units: Vec<u32>) -> Result<Self> {
        ensure!(!units.is_empty(), "a trie is empty");
        Ok(Self(units))
    }

    #[inline]
    pub fn root(&self) -> Cursor {
        Cursor { place: 0, unit: self.0[0] }
    }

    #[inline]
    pub fn at(&self, place: u32) -> Option<Cursor> {
        self.0.get(place as usize).map(|&unit| Cursor { place, unit })
    }

    #[inline]
    pub fn child(&self, parent: Cursor, byte: u8) -> Option<Cursor> {
        self.at(parent.children() ^ u32::from(byte)).filter(|child| child.unit & 0x8000_00ff == u32::from(byte))
    }

    #[inline]
    pub fn descend(&self, from: Cursor, path: &[u8]) -> Option<Cursor> {
        path.iter().try_fold(from, |cursor, &byte| self.child(cursor, byte))
    }

    /// The value of the key that ends here, if one does.
    #[inline]
    pub fn value(&self, cursor: Cursor) -> Option<u32> {
        if cursor.unit & 0x100 == 0 { None } else { Some(self.at(cursor.children())?.unit & 0x7fff_ffff) }
    }

    /// The keys that `text` starts with, shortest first.
    pub fn prefixes(&self, text: &[u8]) -> impl Iterator<Item = Prefix> {
        let path = text.iter().scan(self.root(), |cursor, &byte| {
            *cursor = self.child(*cursor, byte)?;
            Some(self.value(*cursor))
        });
        Prefix::among(path)
    }
}

/// A key that a text starts with.
#[derive(Clone, Copy)]
pub(crate) struct Prefix {
    pub length: usize,
    pub value: u32,
}

impl Prefix {
    /// `path` has the value, if any, after each byte.
    fn among(path: impl Iterator<Item = Option<u32>>) -> impl Iterator<Item = Self> {
        path.enumerate().filter_map(|(last, value)| Some(Self { length: last + 1, value: value? }))
    }
}

/// A trie that is built from its keys.
#[derive(Default)]
pub(crate) struct Trie {
    /// From a node and a byte to the child. The root is node 0.
    edges: FxHashMap<u64, Edge>,
}

#[derive(Clone, Copy)]
struct Edge {
    node: u32,
    value: Option<u32>,
}

fn edge_key(parent: u32, byte: u8) -> u64 {
    u64::from(parent) << 8 | u64::from(byte)
}

impl Trie {
    /// An empty key is never found.
    pub fn insert(&mut self, key: &[u8], value: u32) {
        let mut parent = 0;
        for (at, &byte) in key.iter().enumerate() {
            let node = self.edges.len() as u32 + 1;
            let edge = self.edges.entry(edge_key(parent, byte)).or_insert(Edge { node, value: None });
            if at + 1 == key.len() {
                edge.value = Some(value);
            }
            parent = edge.node;
        }
    }

    /// The keys that `text` starts with, shortest first.
    pub fn prefixes(&self, text: &[u8]) -> impl Iterator<Item = Prefix> {
        let path = text.iter().scan(0, |parent, &byte| {
            let edge = self.edges.get(&edge_key(*parent, byte))?;
            *parent = edge.node;
            Some(edge.value)
        });
        Prefix::among(path)
    }

    pub fn get(&self, key: &[u8]) -> Option<u32> {
        self.prefixes(key).last().filter(|prefix| prefix.length == key.len()).map(|prefix| prefix.value)
    }
}
