//! Interned strings: a trace repeats a few thousand names millions of times.

use std::hash::BuildHasher;
use std::ops::Index;

use bytemuck::{Pod, Zeroable};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A handle into one [`Strings`]. The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Symbol(u32);

impl Symbol {
    pub const EMPTY: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Strings {
    text: String,
    /// Symbol `n` is `text[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
    table: HashTable<Symbol>,
    hasher: RandomState,
}

impl Default for Strings {
    fn default() -> Self {
        Self {
            text: String::new(),
            bounds: vec![0, 0],
            table: HashTable::new(),
            hasher: RandomState::default(),
        }
    }
}

impl Strings {
    pub fn intern(&mut self, text: &str) -> Symbol {
        self.intern_utf8(text.as_bytes())
    }

    /// For bytes known to be UTF-8; only a new string pays for the check.
    #[inline]
    pub fn intern_utf8(&mut self, bytes: &[u8]) -> Symbol {
        if bytes.is_empty() {
            return Symbol::EMPTY;
        }
        let hash = self.hasher.hash_one(bytes);
        match self.table.find(hash, |&known| bytes_of(&self.text, &self.bounds, known) == bytes) {
            Some(&symbol) => symbol,
            None => self.insert(hash, bytes),
        }
    }

    #[cold]
    fn insert(&mut self, hash: u64, bytes: &[u8]) -> Symbol {
        let Self { text, bounds, table, hasher } = self;
        let symbol = Symbol(bounds.len() as u32 - 1);
        text.push_str(&String::from_utf8_lossy(bytes));
        bounds.push(text.len());
        table.insert_unique(hash, symbol, |&known| hasher.hash_one(bytes_of(text, bounds, known)));
        symbol
    }

    /// Every string, in the order of [`Symbol::index`].
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.bounds.windows(2).map(|bounds| &self.text[bounds[0]..bounds[1]])
    }

    /// Evaluates `f` once for each distinct string; index the result with [`Symbol::index`].
    pub fn table<T>(&self, f: impl FnMut(&str) -> T) -> Vec<T> {
        self.iter().map(f).collect()
    }

    pub fn heap_bytes(&self) -> usize {
        self.text.len() + self.bounds.len() * 16
    }
}

fn bytes_of<'a>(text: &'a str, bounds: &[usize], symbol: Symbol) -> &'a [u8] {
    &text.as_bytes()[bounds[symbol.index()]..bounds[symbol.index() + 1]]
}

impl Index<Symbol> for Strings {
    type Output = str;

    fn index(&self, symbol: Symbol) -> &str {
        &self.text[self.bounds[symbol.index()]..self.bounds[symbol.index() + 1]]
    }
}
