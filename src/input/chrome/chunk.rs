//! Parses a stretch of the event array, repairing or skipping what is not valid.
//!
//! What is made of an event depends only on the bytes from its start on, never on where a chunk
//! or a block ends. So any split of the text gives the same events.

use super::boundary::{self, ARRAY_END, TRACE_END, next_boundary};
use super::event::{Event, Events};
use super::mend::Mender;
use super::scan::{Scanner, Stop};
use crate::error::Error;
use crate::limits;
use crate::model::{Diagnostics, Position, Problem, Symbol};

/// The part of the file that is in memory.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub bytes: &'a [u8],
    /// The place of `bytes` in the file.
    pub offset: u64,
    pub is_last: bool,
    /// The place just after the array's `[`. `None` where events stand one a line, with no array.
    pub array_start: Option<u64>,
}

#[derive(Debug, Default)]
pub enum Ending {
    /// The chunk's end was reached.
    #[default]
    Done,
    /// The next event runs past the window.
    NeedMore,
    /// The array's `]` was passed.
    Closed,
    /// The file ends between events.
    Open,
    /// The file ends inside an event.
    Cut,
    Refused(Error),
}

#[derive(Default)]
pub struct Chunk {
    pub events: Events,
    pub diagnostics: Diagnostics,
    /// Where parsing stopped: just after an event, or after the `]`.
    pub end: usize,
    pub ending: Ending,
}

/// Parses events from `start`, which is just after one, until one ends at or after `end`.
pub fn parse(window: Window, start: usize, end: usize) -> Chunk {
    let mut parser =
        Parser { window, chunk: Chunk { end: start, ..Chunk::default() }, next_event: None };
    parser.chunk.events.list.reserve(end.min(window.bytes.len()).saturating_sub(start) / 160);
    parser.chunk.events.args.bytes.reserve(end.min(window.bytes.len()).saturating_sub(start) / 2);
    while parser.chunk.end < end {
        match parser.step(parser.chunk.end) {
            Ok(next) => parser.chunk.end = next,
            Err(ending) => {
                parser.chunk.ending = ending;
                break;
            }
        }
    }
    parser.chunk
}

struct Parser<'a> {
    window: Window<'a>,
    chunk: Chunk,
    /// The last result of [`next_boundary`], which may have searched far.
    next_event: Option<Option<usize>>,
}

impl Parser<'_> {
    /// Reads the separator and the event after `from`, and returns where that ends.
    #[inline]
    fn step(&mut self, from: usize) -> Result<usize, Ending> {
        let mut scanner = Scanner::new(self.window.bytes, from);
        let mut commas = 0;
        while scanner.accept(b',').map_err(|_| self.out_of_bytes(from, Ending::Open))? {
            commas += 1;
        }
        let start = scanner.at;
        let end = match self.window.bytes[start] {
            b']' if !self.is_stray_bracket(start)? => {
                self.chunk.end = start + 1;
                return Err(Ending::Closed);
            }
            b'{' => self.event(from, &mut scanner)?,
            _ => return self.skip(start, self.window.bytes.len()),
        };
        let expected = self
            .window
            .array_start
            .map(|first| usize::from(first != self.window.offset + from as u64));
        if expected.is_some_and(|expected| commas != expected) {
            self.raise(Problem::StrayPunctuation, start);
        }
        Ok(end)
    }

    #[inline]
    fn event(&mut self, from: usize, scanner: &mut Scanner) -> Result<usize, Ending> {
        let start = scanner.at;
        let parsed = self.chunk.events.parse(scanner);
        let end = scanner.at;
        if end - from > limits::EVENT_BYTES {
            return Err(self.too_large(from));
        }
        match (parsed, scanner.peek()) {
            (Ok(event), Ok(b',' | b'{')) => Ok(self.keep(event, start, end)),
            (Ok(event), Ok(b']')) if !self.is_stray_bracket(scanner.at)? => {
                Ok(self.keep(event, start, end))
            }
            (Ok(event), Err(_)) if self.window.is_last => Ok(self.keep(event, start, end)),
            (Ok(_), Err(_)) | (Err(Stop::Incomplete), _) if !self.window.is_last => {
                Err(self.out_of_bytes(from, Ending::Cut))
            }
            (Err(Stop::TooDeep), _) => Err(Ending::Refused(too_deep().at(self.position(start)))),
            // A name like `f("}")` ends an event early, which shows only in what follows.
            (Ok(event), _) => {
                Ok(self.repair(start)?.unwrap_or_else(|| self.keep(event, start, end)))
            }
            (Err(Stop::Incomplete), _) if !self.swallowed_events(start)? => Err(Ending::Cut),
            (Err(_), _) => self.repair(start)?.map_or_else(|| self.skip(start, end), Ok),
        }
    }

    #[cold]
    fn is_stray_bracket(&self, at: usize) -> Result<bool, Ending> {
        let after = &self.window.bytes[at + 1..];
        match after.get(..boundary::LOOKAHEAD) {
            None if !self.window.is_last => Err(Ending::NeedMore),
            near => Ok(boundary::events_go_on(near.unwrap_or(after))),
        }
    }

    /// An event that is valid up to the file's end was cut there, unless it broke off inside an
    /// array, and all later events have passed for elements of that.
    #[cold]
    fn swallowed_events(&mut self, start: usize) -> Result<bool, Ending> {
        let bytes = self.window.bytes;
        let is_event = |boundary: usize| {
            let mut scanner = Scanner::new(bytes, boundary);
            let event = scanner.accept(b',').and_then(|_| Events::default().parse(&mut scanner));
            event.is_ok_and(|event| event.phase != b'?' && event.pid != Symbol::EMPTY)
        };
        Ok(matches!(bytes.trim_ascii_end(), [.., b'}' | b']'])
            && self.boundary_after(start)?.is_some_and(is_event))
    }

    #[inline]
    fn keep(&mut self, event: Event, start: usize, end: usize) -> usize {
        self.chunk.events.list.push(Event { offset: self.window.offset + start as u64, ..event });
        end
    }

    #[cold]
    fn repair(&mut self, start: usize) -> Result<Option<usize>, Ending> {
        let limit = self.boundary_after(start)?.unwrap_or(self.window.bytes.len());
        let mut mender = Mender::new(&self.window.bytes[..limit], start);
        let event = mender
            .object(0)
            .and_then(|()| self.chunk.events.parse(&mut Scanner::new(&mender.out, 0)).ok());
        let Some(event) = event else { return Ok(None) };
        if mender.out.len() > 2 * limits::EVENT_BYTES {
            return Ok(None);
        }
        for &(problem, at) in &mender.fixes {
            self.raise(problem, at);
        }
        Ok(Some(self.keep(event, start, mender.at)))
    }

    /// Passes over what cannot be read, up to the next event or the array's end.
    /// The text is known to be part of an event up to `invalid`.
    #[cold]
    fn skip(&mut self, start: usize, invalid: usize) -> Result<usize, Ending> {
        let bytes = self.window.bytes;
        let is_event = bytes[start] == b'{';
        let array_end = || {
            ARRAY_END
                .find_at(bytes, if is_event { invalid.min(bytes.len()) } else { start })
                .map(|end| end.start())
        };
        let end = match self.boundary_after(start)?.or_else(array_end) {
            Some(end) => end,
            None if is_event => return Err(Ending::Cut),
            None => bytes.len(),
        };
        let held_data = is_event || memchr::memmem::find(&bytes[start..end], b"\":").is_some();
        let problem = if !held_data {
            Problem::Noise
        } else if TRACE_END.is_match(&bytes[start..end]) {
            Problem::Overwritten
        } else {
            Problem::SkippedEvent
        };
        self.raise(problem, start);
        Ok(end.max(start + 1))
    }

    /// `None` if the file has no more events.
    fn boundary_after(&mut self, start: usize) -> Result<Option<usize>, Ending> {
        let known = self.next_event.filter(|next| next.is_none_or(|next| next > start));
        let next = *self
            .next_event
            .insert(known.unwrap_or_else(|| next_boundary(self.window.bytes, start + 1)));
        match next {
            _ if next.unwrap_or(self.window.bytes.len()) - start > limits::EVENT_BYTES => {
                Err(self.too_large(start))
            }
            None if !self.window.is_last => Err(Ending::NeedMore),
            _ => Ok(next),
        }
    }

    fn out_of_bytes(&self, from: usize, at_end_of_file: Ending) -> Ending {
        match self.window.is_last {
            _ if self.window.bytes.len() - from > limits::EVENT_BYTES => self.too_large(from),
            true => at_end_of_file,
            false => Ending::NeedMore,
        }
    }

    fn too_large(&self, start: usize) -> Ending {
        let message =
            format!("an event is larger than the limit of {} MiB", limits::EVENT_BYTES >> 20);
        Ending::Refused(Error::limit(message).at(self.position(start)))
    }

    fn position(&self, at: usize) -> Position {
        Position::Byte(self.window.offset + at as u64)
    }

    fn raise(&mut self, problem: Problem, at: usize) {
        self.chunk.diagnostics.raise(problem, self.position(at));
    }
}

pub fn too_deep() -> Error {
    Error::limit(format!("JSON is nested deeper than the limit of {} levels", limits::JSON_DEPTH))
}
