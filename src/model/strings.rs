//! Interned strings: a trace repeats a few thousand names millions of times.

use std::hash::{BuildHasher, Hasher};
use std::ops::Index;

use bytemuck::{Pod, Zeroable};
use foldhash::fast::RandomState;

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
    /// An open hash table, kept sparse: it is looked in four times for each event. Its length is
    /// a power of two.
    slots: Vec<Symbol>,
    hasher: RandomState,
}

impl Default for Strings {
    fn default() -> Self {
        Self {
            text: String::new(),
            bounds: vec![0, 0],
            slots: vec![Symbol::EMPTY; 256],
            hasher: RandomState::default(),
        }
    }
}

impl Strings {
    pub fn intern(&mut self, text: &str) -> Symbol {
        self.intern_utf8(text.as_bytes())
    }

    /// For bytes known to be UTF-8; only a new string pays for the check.
    #[inline(always)]
    pub fn intern_utf8(&mut self, bytes: &[u8]) -> Symbol {
        if bytes.is_empty() {
            return Symbol::EMPTY;
        }
        let mut slot = self.first_slot(bytes);
        loop {
            match self.slots[slot] {
                Symbol::EMPTY => return self.insert(slot, bytes),
                known if same_bytes(self.bytes_of(known), bytes) => return known,
                _ => slot = (slot + 1) & (self.slots.len() - 1),
            }
        }
    }

    #[inline(always)]
    fn first_slot(&self, bytes: &[u8]) -> usize {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(bytes);
        hasher.finish() as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn bytes_of(&self, symbol: Symbol) -> &[u8] {
        &self.text.as_bytes()[self.bounds[symbol.index()]..self.bounds[symbol.index() + 1]]
    }

    #[cold]
    fn insert(&mut self, slot: usize, bytes: &[u8]) -> Symbol {
        let symbol = Symbol(self.bounds.len() as u32 - 1);
        self.text.push_str(&String::from_utf8_lossy(bytes));
        self.bounds.push(self.text.len());
        self.slots[slot] = symbol;
        if self.bounds.len() * 4 > self.slots.len() {
            self.slots = vec![Symbol::EMPTY; self.slots.len() * 2];
            for known in (1..=symbol.0).map(Symbol) {
                let mut slot = self.first_slot(self.bytes_of(known));
                while self.slots[slot] != Symbol::EMPTY {
                    slot = (slot + 1) & (self.slots.len() - 1);
                }
                self.slots[slot] = known;
            }
        }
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
        self.text.len() + self.bounds.len() * 32
    }
}

/// Most strings are short, and for those a call of `memcmp` costs more than the comparison.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    fn ends_agree<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            1 => a[0] == b[0],
            2..4 => ends_agree::<2>(a, b),
            4..8 => ends_agree::<4>(a, b),
            8..16 => ends_agree::<8>(a, b),
            16..=32 => ends_agree::<16>(a, b),
            _ => a == b,
        }
}

impl Index<Symbol> for Strings {
    type Output = str;

    fn index(&self, symbol: Symbol) -> &str {
        &self.text[self.bounds[symbol.index()]..self.bounds[symbol.index() + 1]]
    }
}
