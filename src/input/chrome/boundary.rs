//! Where a trace and its events begin and end, in text that may be damaged or have noise around it.

use std::sync::LazyLock;

use memchr::memchr_iter;
use regex::bytes::Regex;

use super::TRACE_KEY;
use super::scan::{Scanner, is_blank};
use crate::model::json;

/// How much of the text after a `]` decides whether it ends the events.
pub const LOOKAHEAD: usize = 64 << 10;

static JSON_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)\{\s*["/,]|\[\s*\{\s*(?:["/,}]|$)|^\s*(?:\{|\[\s*(?:[\]/,]|$))"#).unwrap()
});
/// An object that starts with an event's key, or soon has a phase.
pub static EVENT_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)^\{\s{0,200}"(?:name|cat|pid|tid|ts|dur|args|(?:[^{}]{0,200}")?ph)"\s*:"#)
        .unwrap()
});
static WITH_PHASE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)\{[^{}]*?"ph"\s*:"#).unwrap());
pub static ARRAY_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)\]\s*(?:,\s*"\w+"\s*:|\}?\s*$)"#).unwrap());

/// How a whole trace ends. Where events follow, a shorter trace was written over a longer one.
pub static TRACE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)^\]\s*(?:\}|,\s*"\w+"\s*:)"#).unwrap());

/// The bracket that opens the trace. Log lines before it may hold JSON of their own, so the best
/// is the first that is still open where the first key of a trace stands.
pub fn trace_start(head: &[u8]) -> Option<usize> {
    let bracket_from = |text: &[u8], from: usize| {
        let found = JSON_START.find_at(text, from)?;
        Some(found.end() - found.as_bytes().trim_ascii_start().len())
    };
    let first = bracket_from(head, 0)?;
    let Some(key) = TRACE_KEY.find_at(head, first) else { return Some(first) };
    let mut start = first;
    while let Some(end) = closing_bracket(&head[..key.start()], start) {
        match bracket_from(&head[..key.end()], end) {
            Some(next) => start = next,
            None => return Some(first),
        }
    }
    Some(start)
}

fn closing_bracket(text: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        match text.get(at)? {
            b'"' => at += json::string_length(&text[at..]) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// A guess at the first place after `from` where one event has ended and the next is to come.
pub fn next_boundary(bytes: &[u8], from: usize) -> Option<usize> {
    memchr_iter(b'{', &bytes[from..]).map(|at| from + at).find_map(|brace| {
        let separator = separator_length(&bytes[from..brace]);
        let boundary = brace - separator;
        let object = &bytes[brace..];
        let is_set_off_by = |byte: u8| bytes[boundary..brace].contains(&byte);
        let is_boundary = match bytes[..boundary].last()? {
            // Either a value, or the next event after one that was torn off here.
            b':' | b'[' => (is_set_off_by(b'\n') || is_set_off_by(b',')) && has_phase(object),
            b'}' => true,
            _ => is_set_off_by(b'\n') || object[1..].trim_ascii_start().starts_with(b"\"ph\""),
        };
        (is_boundary && EVENT_START.is_match(object)).then_some(boundary)
    })
}

fn has_phase(object: &[u8]) -> bool {
    let own = memchr::memchr2(b'{', b'}', &object[1..]).map_or(object, |end| &object[..=end]);
    WITH_PHASE.is_match(own)
}

/// Of the blanks and commas that `text` ends with.
fn separator_length(text: &[u8]) -> usize {
    text.iter().rev().take_while(|&&byte| is_blank(byte) || byte == b',').count()
}

/// Whether the `]` before `after` is a stray one: an event follows that is no part of a later
/// top-level key or of a second trace.
pub fn events_go_on(after: &[u8]) -> bool {
    let Some(event) = WITH_PHASE.find(after).map(|found| found.start()) else { return false };
    let mut scanner = Scanner::new(after, 0);
    while scanner.accept(b',') == Ok(true)
        && scanner.key().and_then(|_| scanner.copy_value(&mut Vec::new(), 1)).is_ok()
    {}
    let before = &after[..event - separator_length(&after[..event])];
    scanner.at <= event + 1 && !matches!(before.last(), Some(b':' | b'['))
}
