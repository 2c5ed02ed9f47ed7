//! Interned strings: a trace repeats a few thousand names millions of times.

use std::hash::{BuildHasher, Hasher};
use std::ops::Index;

use bytemuck::{Pod, Zeroable};
use foldhash::fast::RandomState;
use hashbrown::{HashMap, HashTable};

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
    /// Every symbol but the empty one, found by the hash of its text.
    symbols: HashTable<Symbol>,
    /// The short ones once more. They are most of all lookups, and these need no call of `memcmp`.
    short_symbols: HashMap<Short, Symbol, RandomState>,
    hasher: RandomState,
}

impl Default for Strings {
    fn default() -> Self {
        Self {
            text: String::new(),
            bounds: vec![0, 0],
            symbols: HashTable::with_capacity(100),
            short_symbols: HashMap::default(),
            hasher: RandomState::default(),
        }
    }
}

/// A text of 1 to 15 bytes, as a number that no other text has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Short(u128);

impl Short {
    /// The two halves may overlap, which the length tells.
    #[inline(always)]
    fn of(bytes: &[u8]) -> Option<Self> {
        let length = bytes.len();
        let (front, back) = match length {
            1..4 => (
                u64::from(bytes[0]),
                u64::from(u16::from_le_bytes([bytes[length / 2], bytes[length - 1]])),
            ),
            4..8 => (
                u32::from_le_bytes(*bytes.first_chunk()?).into(),
                u32::from_le_bytes(*bytes.last_chunk()?).into(),
            ),
            8..16 => (
                u64::from_le_bytes(*bytes.first_chunk()?),
                u64::from_le_bytes(*bytes.last_chunk()?) >> 8,
            ),
            _ => return None,
        };
        Some(Self(u128::from(front) << 64 | u128::from(back << 8 | length as u64)))
    }
}

#[inline]
fn hash(hasher: &RandomState, bytes: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

impl Strings {
    pub fn intern(&mut self, text: &str) -> Symbol {
        self.intern_utf8(text.as_bytes())
    }

    /// For bytes known to be UTF-8; only a new string pays for the check.
    #[inline(always)]
    pub fn intern_utf8(&mut self, bytes: &[u8]) -> Symbol {
        match Short::of(bytes).and_then(|short| self.short_symbols.get(&short)) {
            Some(&known) => known,
            None => self.intern_by_text(bytes),
        }
    }

    fn intern_by_text(&mut self, bytes: &[u8]) -> Symbol {
        if bytes.is_empty() {
            return Symbol::EMPTY;
        }
        let is_equal = |known: &Symbol| self.bytes_of(*known) == bytes;
        match self.symbols.find(hash(&self.hasher, bytes), is_equal) {
            Some(&known) => known,
            None => self.insert(bytes),
        }
    }

    #[inline(always)]
    fn bytes_of(&self, symbol: Symbol) -> &[u8] {
        &self.text.as_bytes()[self.bounds[symbol.index()]..self.bounds[symbol.index() + 1]]
    }

    #[cold]
    fn insert(&mut self, bytes: &[u8]) -> Symbol {
        let symbol = Symbol(self.bounds.len() as u32 - 1);
        self.text.push_str(&String::from_utf8_lossy(bytes));
        self.bounds.push(self.text.len());
        self.short_symbols.extend(Short::of(bytes).map(|short| (short, symbol)));
        let Self { text, bounds, symbols, hasher, .. } = self;
        symbols.insert_unique(hash(hasher, bytes), symbol, |known| {
            hash(hasher, &text.as_bytes()[bounds[known.index()]..bounds[known.index() + 1]])
        });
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
        self.text.len() + self.bounds.len() * 32 + self.short_symbols.allocation_size()
    }
}

impl Index<Symbol> for Strings {
    type Output = str;

    fn index(&self, symbol: Symbol) -> &str {
        &self.text[self.bounds[symbol.index()]..self.bounds[symbol.index() + 1]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_differ_in_one_byte_or_in_length_have_different_symbols() {
        let mut texts = Vec::new();
        for length in 0..20 {
            texts.push(vec![b'a'; length]);
            for place in 0..length {
                texts.push(vec![b'a'; length]);
                texts.last_mut().unwrap()[place] = 0;
            }
        }
        let mut strings = Strings::default();
        for _ in 0..2 {
            for (index, text) in texts.iter().enumerate() {
                assert_eq!(strings.intern_utf8(text).index(), index, "{text:?}");
            }
        }
    }
}
