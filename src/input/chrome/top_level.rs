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
/// Where reading goes on after a stray brace, or a member that is beyond repair.
static NEXT_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)"(?:baseTimeNanoseconds|distributedInfo|traceName|traceEvents)"\s*:"#)
        .unwrap()
});
static RANK_OR_SIZE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)"(?:rank|world_size)"\s*:\s*(?:0|[1-9]\d*)\b"#).unwrap());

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
                let Some(key) = NEXT_KEY.find_at(bytes, start) else {
                    return Ok(Reached::Close(start + 1));
                };
                let held_data = bytes[start..key.start()].contains(&b':');
                self.diagnostics.raise(
                    if held_data { Problem::SkippedMetadata } else { Problem::StrayPunctuation },
                    position(start),
                );
                at = key.start();
                continue;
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
            Ok(false) => !(value.ends_with(b"\"") && string_goes_on(scanner.rest())),
            Err(stop) => stop != Stop::Invalid,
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
            for &(problem, at) in mender.fixes.iter() {
                self.diagnostics.raise(problem, position(at));
            }
            return mender.at;
        }
        self.diagnostics.raise(Problem::SkippedMetadata, position(start));
        let from = mender.at.clamp(start + 1, bytes.len());
        let end = NEXT_KEY.find_at(bytes, from).map_or(bytes.len(), |key| key.start());
        if let Some(info) = bytes[start..end].strip_prefix(b"\"distributedInfo\"") {
            let found = RANK_OR_SIZE.find_iter(info).take(2);
            let members: Vec<_> = found
                .map(|member| {
                    member
                        .as_bytes()
                        .iter()
                        .copied()
                        .filter(|byte| !byte.is_ascii_whitespace())
                        .collect::<Vec<_>>()
                })
                .collect();
            self.list
                .push(("distributedInfo".into(), [b"{", &members.join(&b',')[..], b"}"].concat()));
        }
        end
    }
}

/// Whether the text after a `"}` is the rest of a string that held them.
fn string_goes_on(rest: &[u8]) -> bool {
    static REST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)^[^{"\n]{0,200}"\s*(?:,\s*"\w+"\s*:|\}\s*$)"#).unwrap()
    });
    REST.is_match(rest)
}
