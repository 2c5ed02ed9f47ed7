//! The latest values of a field that seldom changes, such as an event's thread.
//!
//! Comparing the text with these replaces both scanning the value and looking up its symbol.

use super::prefix::{self, Prefix};
use super::scan::Scanner;
use crate::model::Symbol;

#[derive(Clone, Copy)]
struct Value {
    /// With the byte after it, without which a number could be the start of a longer one.
    text: Prefix,
    length: usize,
    symbol: Symbol,
}

/// There are two, since launches and the work that they launch take turns.
#[derive(Clone, Copy)]
pub struct Recent {
    values: [Value; 2],
    /// The place of the value that is replaced next.
    older: bool,
}

impl Default for Recent {
    fn default() -> Self {
        let none = Value { text: Prefix::NONE, length: 0, symbol: Symbol::EMPTY };
        Self { values: [none; 2], older: false }
    }
}

impl Recent {
    /// Passes the next value if it is one of these.
    #[inline(always)]
    pub fn accept(&self, scanner: &mut Scanner) -> Option<Symbol> {
        let ahead = scanner.ahead()?;
        for value in &self.values {
            if value.text.begins(ahead) {
                scanner.at += value.length;
                return Some(value.symbol);
            }
        }
        None
    }

    /// `text` starts with a value of this length.
    #[inline(always)]
    pub fn remember(&mut self, text: &[u8], length: usize, symbol: Symbol) {
        if let Some(text) = text.first_chunk()
            && length < prefix::LONGEST
        {
            let value = Value { text: Prefix::new(text, length + 1), length, symbol };
            self.values[usize::from(self.older)] = value;
            self.older = !self.older;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Strings;

    #[test]
    fn a_value_is_not_taken_for_the_start_of_a_longer_one() {
        let padded = |text: &str| format!("{text:48}").into_bytes();
        let mut strings = Strings::default();
        let [seven, main] = ["7", "main"].map(|text| strings.intern(text));
        let mut recent = Recent::default();
        recent.remember(&padded("7,"), 1, seven);
        recent.remember(&padded("\"main\","), 6, main);
        for (text, symbol, passed) in [
            ("7, \"ts\"", Some(seven), 1),
            ("\"main\",\"ts\"", Some(main), 6),
            ("78,", None, 0),
            ("7.5,", None, 0),
            ("\"main 2\",", None, 0),
        ] {
            let text = padded(text);
            let mut scanner = Scanner::new(&text, 0);
            assert_eq!((recent.accept(&mut scanner), scanner.at), (symbol, passed));
        }
    }
}
