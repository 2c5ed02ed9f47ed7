//! A strict JSON scanner that never builds values. It accepts what `serde_json` accepts.

use wide::i8x16;

use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The bytes ran out.
    Incomplete,
    Invalid,
    TooDeep,
}

pub type Scan<T> = Result<T, Stop>;

/// From this length on, a number may not survive Perfetto's parser.
const LONG_NUMBER: usize = 19;

pub struct Scanner<'a> {
    bytes: &'a [u8],
    pub at: usize,
    /// An escape or a long number was passed since this was last cleared.
    pub unusual: bool,
}

/// The token that a value is, or starts with.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    /// A string's content with no escapes in it, or a number.
    Plain(&'a [u8]),
    Escaped(&'a [u8]),
    True,
    /// `null` or `false`.
    Nothing,
}

pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\t' | b'\r')
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at, unusual: false }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// The next bytes, if there are so many.
    #[inline(always)]
    pub fn ahead<const N: usize>(&self) -> Option<&'a [u8; N]> {
        self.bytes.get(self.at..)?.first_chunk()
    }

    pub fn text(&self, start: usize, length: usize) -> &'a [u8] {
        &self.bytes[start..start + length]
    }

    /// The next byte that is not whitespace.
    #[inline(always)]
    pub fn peek(&mut self) -> Scan<u8> {
        loop {
            let byte = *self.bytes.get(self.at).ok_or(Stop::Incomplete)?;
            if byte > b' ' || !is_blank(byte) {
                return Ok(byte);
            }
            self.at += 1;
        }
    }

    /// Passes `byte` if it is next.
    #[inline(always)]
    pub fn accept(&mut self, byte: u8) -> Scan<bool> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8) -> Scan<()> {
        if self.accept(byte)? { Ok(()) } else { Err(Stop::Invalid) }
    }

    /// After a member or an element: whether another follows, rather than `close`.
    #[inline(always)]
    pub fn has_more(&mut self, close: u8) -> Scan<bool> {
        let byte = self.peek()?;
        self.at += 1;
        match byte {
            b',' => Ok(true),
            _ if byte == close => Ok(false),
            _ => Err(Stop::Invalid),
        }
    }

    /// A member's key, without its quotes, and the colon after it.
    #[inline(always)]
    pub fn key(&mut self) -> Scan<&'a [u8]> {
        self.expect(b'"')?;
        let key = self.rest_of_string()?;
        self.expect(b':')?;
        Ok(key)
    }

    /// A value that should be a string or a number. An array or an object counts as nothing.
    #[inline(always)]
    pub fn scalar(&mut self) -> Scan<Scalar<'a>> {
        match self.peek()? {
            b'"' => {
                self.at += 1;
                self.unusual = false;
                let content = self.rest_of_string()?;
                Ok(if self.unusual { Scalar::Escaped(content) } else { Scalar::Plain(content) })
            }
            b'-' | b'0'..=b'9' => self.number().map(Scalar::Plain),
            b't' => self.word(b"true").map(|()| Scalar::True),
            _ => self.pass_value().map(|()| Scalar::Nothing),
        }
    }

    #[cold]
    fn pass_value(&mut self) -> Scan<()> {
        self.copy_value(&mut Vec::new(), 1)
    }

    /// Appends the next value to `out` without its whitespace.
    #[inline(always)]
    pub fn copy_value(&mut self, out: &mut Vec<u8>, depth: usize) -> Scan<()> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => {
                self.at += 1;
                self.rest_of_string()?;
            }
            b'-' | b'0'..=b'9' => drop(self.number()?),
            b'{' => return self.copy_object(out, depth),
            b'[' => return self.copy_array(out, depth),
            b't' => self.word(b"true")?,
            b'f' => self.word(b"false")?,
            b'n' => self.word(b"null")?,
            _ => return Err(Stop::Invalid),
        }
        self.copy_from(start, self.at - start, out);
        Ok(())
    }

    fn copy_object(&mut self, out: &mut Vec<u8>, depth: usize) -> Scan<()> {
        let mut more = self.open(b'{', b'}', out, depth)?;
        while more {
            self.peek()?;
            let start = self.at;
            let key = self.key()?;
            self.copy_from(start, key.len() + 2, out);
            out.push(b':');

            self.copy_value(out, depth + 1)?;

            more = self.has_more(b'}')?;
            out.push(if more { b',' } else { b'}' });
        }
        Ok(())
    }

    fn copy_array(&mut self, out: &mut Vec<u8>, depth: usize) -> Scan<()> {
        let mut more = self.open(b'[', b']', out, depth)?;
        while more {
            self.copy_value(out, depth + 1)?;
            more = self.has_more(b']')?;
            out.push(if more { b',' } else { b']' });
        }
        Ok(())
    }

    /// Whether the container has content; an empty one is passed whole.
    #[inline(always)]
    fn open(&mut self, open: u8, close: u8, out: &mut Vec<u8>, depth: usize) -> Scan<bool> {
        if depth >= limits::JSON_DEPTH {
            return Err(Stop::TooDeep);
        }
        self.expect(open)?;
        out.push(open);
        let empty = self.accept(close)?;
        if empty {
            out.push(close);
        }
        Ok(!empty)
    }

    /// Most tokens are short, and a copy of fixed size needs no call of `memcpy`.
    #[inline(always)]
    pub fn copy_from(&self, start: usize, length: usize, out: &mut Vec<u8>) {
        match self.bytes[start..].first_chunk::<32>() {
            Some(block) if length <= 32 => {
                let end = out.len() + length;
                out.extend_from_slice(block);
                out.truncate(end);
            }
            _ => out.extend_from_slice(&self.bytes[start..start + length]),
        }
    }

    /// The content of a string whose opening quote has been passed.
    #[inline(always)]
    fn rest_of_string(&mut self) -> Scan<&'a [u8]> {
        let start = self.at;
        self.pass_plain_text();
        if self.bytes.get(self.at) != Some(&b'"') {
            self.pass_special_text(start)?;
        }
        self.at += 1;
        Ok(&self.bytes[start..self.at - 1])
    }

    /// Moves, 16 bytes at a time, up to a quote, a backslash or anything but printable ASCII.
    #[inline(always)]
    fn pass_plain_text(&mut self) {
        while let Some(&block) = self.bytes[self.at..].first_chunk::<16>() {
            let block: i8x16 = bytemuck::cast(block);
            let byte = |byte: u8| i8x16::splat(byte as i8);
            // As signed bytes, all that is not ASCII is below a space too.
            let special =
                block.simd_eq(byte(b'"')) | block.simd_eq(byte(b'\\')) | block.simd_lt(byte(b' '));
            match special.to_bitmask() {
                0 => self.at += 16,
                mask => return self.at += mask.trailing_zeros() as usize,
            }
        }
    }

    /// Moves to the closing quote of the string that began at `start`, checking every byte.
    #[cold]
    fn pass_special_text(&mut self, start: usize) -> Scan<()> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::Incomplete)? {
                b'"' => {
                    return std::str::from_utf8(&self.bytes[start..self.at])
                        .map(drop)
                        .or(Err(Stop::Invalid));
                }
                b'\\' => {
                    self.unusual = true;
                    self.at += escape_length(&self.bytes[self.at..])?;
                }
                0..b' ' => return Err(Stop::Invalid),
                _ => self.at += 1,
            }
            self.pass_plain_text();
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Scan<&'a [u8]> {
        let start = self.at;
        self.at += usize::from(self.bytes[start] == b'-');
        let whole = self.at;
        let mut next = self.digits()?;
        if self.bytes[whole] == b'0' && self.at > whole + 1 {
            return Err(Stop::Invalid);
        }
        if next == b'.' {
            self.at += 1;
            next = self.digits()?;
        }
        if next | 0x20 == b'e' {
            self.at += 1 + usize::from(matches!(self.bytes.get(self.at + 1), Some(b'+' | b'-')));
            self.digits()?;
        }
        self.unusual |= self.at - start >= LONG_NUMBER;
        Ok(&self.bytes[start..self.at])
    }

    /// Passes at least one digit, and returns the byte after them.
    #[inline(always)]
    fn digits(&mut self) -> Scan<u8> {
        let start = self.at;
        while let Some(&block) = self.bytes[self.at..].first_chunk::<16>() {
            let block: i8x16 = bytemuck::cast(block);
            let other =
                block.simd_lt(i8x16::splat(b'0' as i8)) | block.simd_gt(i8x16::splat(b'9' as i8));
            let count = (other.to_bitmask() | 1 << 16).trailing_zeros() as usize;
            self.at += count;
            if count < 16 {
                break;
            }
        }
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::Incomplete)? {
                b'0'..=b'9' => self.at += 1,
                _ if self.at == start => return Err(Stop::Invalid),
                next => return Ok(next),
            }
        }
    }

    fn word(&mut self, word: &[u8]) -> Scan<()> {
        let rest = &self.bytes[self.at..];
        if !rest.starts_with(word) {
            return Err(if word.starts_with(rest) { Stop::Incomplete } else { Stop::Invalid });
        }
        self.at += word.len();
        Ok(())
    }
}

/// The length of the escape that `text` starts with.
pub fn escape_length(text: &[u8]) -> Scan<usize> {
    match *text.get(1).ok_or(Stop::Incomplete)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(2),
        b'u' if text[2..].iter().take(4).all(u8::is_ascii_hexdigit) => {
            text.get(5).map(|_| 6).ok_or(Stop::Incomplete)
        }
        _ => Err(Stop::Invalid),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;
    use serde_json::Value;

    use super::*;

    fn copy(text: &[u8]) -> Option<Vec<u8>> {
        let mut scanner = Scanner::new(text, 0);
        let mut out = Vec::new();
        scanner.copy_value(&mut out, 0).ok()?;
        (scanner.peek() == Err(Stop::Incomplete)).then_some(out)
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            "[ -~]{0,40}|.{0,20}".prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 24, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec((".{0,8}", inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn copies_what_serde_json_would_write(value in values()) {
            let copied = copy(format!("{value:#} ").as_bytes());
            prop_assert_eq!(copied, Some(value.to_string().into_bytes()));
        }

        #[test]
        fn accepts_what_serde_json_accepts(
            value in values(),
            place in any::<prop::sample::Index>(),
            byte in prop_oneof![any::<u8>(), prop::sample::select(&b"\"\\,:[]{}0-.eu "[..])],
        ) {
            let mut text = format!("[{value:#}]").into_bytes();
            *place.get_mut(&mut text) = byte;
            let valid = std::str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
            prop_assert_eq!(copy(&text).is_some(), valid);
        }

        #[test]
        fn a_prefix_is_incomplete_and_never_invalid(value in values(), cut in any::<prop::sample::Index>()) {
            let text = format!("[{value:#}]").into_bytes();
            let result = Scanner::new(&text[..cut.index(text.len())], 0).copy_value(&mut Vec::new(), 0);
            prop_assert_eq!(result, Err(Stop::Incomplete));
        }
    }
}
