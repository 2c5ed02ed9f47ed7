//! The latest values of a field that seldom changes, such as an event's thread.
//!
//! Comparing the text with these replaces both scanning the value and looking up its symbol.

use wide::u8x16;

use super::scan::Scanner;
use crate::model::Symbol;

const VALUE_BYTES: usize = 32;

#[derive(Clone, Copy)]
struct Value {
    text: [u8x16; 2],
    /// A bit for each byte of the value, and one for the byte after it, which ends a number.
    mask: u64,
    length: usize,
    symbol: Symbol,
}

/// There are two, since launches and the work that they launch take turns.
#[derive(Clone, Copy)]
pub struct Recent([Value; 2]);

impl Default for Recent {
    fn default() -> Self {
        // No comparison of 32 bytes satisfies this mask.
        let none =
            Value { text: Default::default(), mask: u64::MAX, length: 0, symbol: Symbol::EMPTY };
        Self([none; 2])
    }
}

impl Recent {
    /// Passes the next value if it is one of these.
    #[inline(always)]
    pub fn accept(&self, scanner: &mut Scanner) -> Option<Symbol> {
        let ahead: [u8x16; 2] = bytemuck::cast(*scanner.rest().first_chunk::<VALUE_BYTES>()?);
        for value in &self.0 {
            let equal = |part: usize| {
                u64::from(ahead[part].simd_eq(value.text[part]).to_bitmask()) << (16 * part)
            };
            if (equal(0) | equal(1)) & value.mask == value.mask {
                scanner.at += value.length;
                return Some(value.symbol);
            }
        }
        None
    }

    /// `text` starts with a value of this length.
    #[inline(always)]
    pub fn remember(&mut self, text: &[u8], length: usize, symbol: Symbol) {
        if let Some(&text) = text.first_chunk::<VALUE_BYTES>()
            && length < VALUE_BYTES
        {
            let mask = (1 << (length + 1)) - 1;
            self.0 = [Value { text: bytemuck::cast(text), mask, length, symbol }, self.0[0]];
        }
    }
}
