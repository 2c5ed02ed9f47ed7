//! The keys that stand before and after `traceEvents`.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::chunk::too_deep;
use super::mend::Mender;
use super::scan::{Scan, Scanner, Stop};
use crate::error::Result;
use crate::model::{Diagnostics, Position, Problem, json};

pub static EVENTS_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)"traceEvents"\s*:\s*\["#).unwrap());
/// Where reading goes on after a member that is beyond repair.
static NEXT_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)"(?:baseTimeNanoseconds|distributedInfo|traceName)"\s*:"#).unwrap()
});

pub enum Reached {
    /// The place just after the `[` of `traceEvents`.
    Events(usize),
    /// The place just after the object's `}`.
    Close(usize),
    EndOfBytes,
}

#[derive(Default)]
pub struct Members {
    pub list: Vec<(String, Vec<u8>)>,
    pub diagnostics: Diagnostics,
}

impl Members {
    /// Reads members from `at`, which is just after the `{` or after a member.
    /// `bytes` starts at `offset` in the file.
    pub fn read(&mut self, bytes: &[u8], mut at: usize, offset: u64) -> Result<Reached> {
        let position = |at: usize| Position::Byte(offset + at as u64);
        let mut events_key = None;
        loop {
            let is_first = at > 0 && bytes[at - 1] == b'{';
            let mut scanner = Scanner::new(bytes, at);
            let mut commas = 0;
            while scanner.accept(b',') == Ok(true) {
                commas += 1;
            }
            let Ok(first) = scanner.peek() else { return Ok(Reached::EndOfBytes) };
            let start = scanner.at;
            if !matches!(first, b'"' | b'}') {
                // A comment, or other text, up to the line's end.
                let Some(length) = memchr::memchr(b'\n', &bytes[start..]) else {
                    return Ok(Reached::EndOfBytes);
                };
                let held_data =
                    !matches!(first, b'/' | b'#') && bytes[start..start + length].contains(&b'"');
                self.diagnostics.raise(
                    if held_data { Problem::SkippedMetadata } else { Problem::Noise },
                    position(start),
                );
                at = start + length;
                continue;
            }
            if commas != usize::from(!is_first && first != b'}') {
                self.diagnostics.raise(Problem::StrayPunctuation, position(start));
            }
            if first == b'}' {
                return Ok(Reached::Close(start + 1));
            }
            match self.valid_member(&mut scanner) {
                Ok(true) => return Ok(Reached::Events(scanner.at)),
                Ok(false) => at = scanner.at,
                Err(Stop::TooDeep) => return Err(too_deep().at(position(start))),
                Err(Stop::Incomplete) => return Ok(Reached::EndOfBytes),
                Err(Stop::Invalid) => {
                    let search = || {
                        EVENTS_KEY.find_at(bytes, start + 1).map_or(bytes.len(), |key| key.start())
                    };
                    let limit = *events_key
                        .insert(events_key.filter(|&key| key > start).unwrap_or_else(search));
                    at = self.damaged_member(&bytes[..limit], start, position);
                }
            }
        }
    }

    /// Whether the member is the array of events, which is left for others to read.
    fn valid_member(&mut self, scanner: &mut Scanner) -> Scan<bool> {
        let key = scanner.key()?;
        if key == b"traceEvents" && scanner.accept(b'[')? {
            return Ok(true);
        }
        let mut value = Vec::new();
        scanner.copy_value(&mut value, 1)?;
        // A stray quote or a decimal comma ends a value early, which shows only in what follows.
        let end = scanner.at;
        let goes_on = match scanner.has_more(b'}') {
            Ok(true) => !scanner.peek().is_ok_and(|next| next.is_ascii_digit()),
            other => other != Err(Stop::Invalid),
        };
        scanner.at = end;
        if !goes_on {
            return Err(Stop::Invalid);
        }
        self.list.push((json::unescape(key).into_owned(), value));
        Ok(false)
    }

    /// Returns where reading goes on.
    fn damaged_member(
        &mut self,
        bytes: &[u8],
        start: usize,
        position: impl Fn(usize) -> Position,
    ) -> usize {
        let mut mender = Mender::new(bytes, start);
        let is_mended = mender.member(1).is_some() && {
            mender.out.push(b'}');
            self.valid_member(&mut Scanner::new(&mender.out, 0)) == Ok(false)
        };
        if is_mended {
            mender
                .fixes
                .iter()
                .for_each(|&(problem, at)| self.diagnostics.raise(problem, position(at)));
            return mender.at;
        }
        self.diagnostics.raise(Problem::SkippedMetadata, position(start));
        let from = mender.at.clamp(start + 1, bytes.len());
        NEXT_KEY.find_at(bytes, from).map_or(bytes.len(), |key| key.start())
    }
}
