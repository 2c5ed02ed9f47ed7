//! Streams a whole file: its head, its events block by block, and its tail.

use rayon::prelude::*;

use super::boundary::{self, EVENT_START};
use super::chunk::{self, Chunk, Ending, Window};
use super::collect::Collector;
use super::top_level::{EVENTS_KEY, Members, Reached};
use crate::error::{Error, Result};
use crate::input::ReadOptions;
use crate::input::stream::Stream;
use crate::limits;
use crate::model::{Position, Problem};

/// Small enough that a chunk and its results stay in a core's own cache.
const CHUNK_BYTES: usize = 256 << 10;
const FIRST_READ: usize = 64 << 10;
/// Room before a block for the unfinished event of the block before it.
const HEADROOM: usize = 16 << 10;

pub struct Document {
    pub collector: Collector,
    pub members: Members,
    /// The file ended before its last top-level key could be known.
    pub lost_tail: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Object,
    Array,
    /// One event a line.
    Lines,
}

pub fn read(mut stream: Stream, options: &ReadOptions) -> Result<Document> {
    let chunk_bytes = options.chunk_bytes.unwrap_or(CHUNK_BYTES);
    let (head, start, form, mut members) = read_head(&mut stream)?;
    let mut collector = Collector::new(options.budget);
    let block = Block { end: head.len(), bytes: head, start, offset: start as u64 };
    let (ending, rest) = read_events(&mut stream, block, form, chunk_bytes, &mut collector)?;
    collector.finish()?;
    let mut end = rest.offset + rest.text().len() as u64;
    let is_whole = match ending {
        Ending::Refused(error) => return Err(error),
        Ending::Closed => {
            let tail = read_rest(&mut stream, &rest)?;
            end = rest.offset + tail.len() as u64;
            read_tail(&tail, rest.offset, form, &mut members)?
        }
        // The Chrome format lets an array go without its `]`.
        Ending::Open => form != Form::Object,
        _ => false,
    };
    if let Some(problem) = stream.damage.or((!is_whole).then_some(Problem::CutFile)) {
        members.diagnostics.raise(problem, Position::Byte(end));
    }
    Ok(Document { collector, members, lost_tail: !is_whole && form == Form::Object })
}

/// Returns the bytes read so far, and the place in them where the events begin.
fn read_head(stream: &mut Stream) -> Result<(Vec<u8>, usize, Form, Members)> {
    let no_events = |why: &str| Error::new(format!("there is no traceEvents array: {why}"));
    let mut head = Vec::new();
    loop {
        let more =
            (head.len() * 3).clamp(FIRST_READ, limits::METADATA_BYTES - head.len() + FIRST_READ);
        stream.append(&mut head, more)?;
        let mut members = Members::default();
        if let Some(start) = boundary::trace_start(&head) {
            if !head[..start].trim_ascii().is_empty() {
                members.diagnostics.raise(Problem::Noise, Position::Byte(0));
            }
            if head[start] == b'[' {
                return Ok((head, start + 1, Form::Array, members));
            }
            let has_phase = memchr::memmem::find(&head, b"\"ph\"").is_some();
            if EVENT_START.is_match(&head[start..]) && has_phase && !EVENTS_KEY.is_match(&head) {
                return Ok((head, start, Form::Lines, members));
            }
            match members.read(&head, start + 1, 0)? {
                Reached::Events(at) => return Ok((head, at, Form::Object, members)),
                Reached::Close(_) => return Err(no_events("this JSON is not a Chrome trace")),
                Reached::EndOfBytes => {}
            }
        }
        if stream.is_finished() {
            return Err(
                no_events("the file ends before one begins").at(Position::Byte(head.len() as u64))
            );
        }
        if head.len() > limits::METADATA_BYTES {
            return Err(Error::limit(format!(
                "there is no traceEvents array: none begins within the limit of {} MiB",
                limits::METADATA_BYTES >> 20
            )));
        }
    }
}

fn read_rest(stream: &mut Stream, first: &Block) -> Result<Vec<u8>> {
    let mut tail = first.text().to_vec();
    while !stream.is_finished() {
        if tail.len() > limits::METADATA_BYTES {
            let message = format!(
                "what follows the events is larger than the limit of {} MiB",
                limits::METADATA_BYTES >> 20
            );
            return Err(Error::limit(message).at(Position::Byte(first.offset)));
        }
        stream.append(&mut tail, FIRST_READ)?;
    }
    Ok(tail)
}

/// Whether the file is whole.
fn read_tail(tail: &[u8], offset: u64, form: Form, members: &mut Members) -> Result<bool> {
    let position = |at: usize| Position::Byte(offset + at as u64);
    let second_trace = |at| {
        Error::new("more events follow the trace; put each trace in a file of its own")
            .at(position(at))
    };
    let end =
        match if form == Form::Object { members.read(tail, 0, offset)? } else { Reached::Close(0) }
        {
            Reached::Close(end) => end,
            Reached::Events(at) => return Err(second_trace(at)),
            Reached::EndOfBytes => return Ok(false),
        };
    if memchr::memmem::find(&tail[end..], b"\"ph\"").is_some() {
        return Err(second_trace(end));
    }
    if !tail[end..].trim_ascii().is_empty() {
        members.diagnostics.raise(Problem::Noise, position(end));
    }
    Ok(true)
}

/// A buffer that is filled again and again; `bytes[start..end]` stands at `offset` in the file.
#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    offset: u64,
}

impl Block {
    fn text(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    fn refill(&mut self, stream: &mut Stream, length: usize) -> std::io::Result<()> {
        let length = if stream.is_finished() { 0 } else { length };
        if self.bytes.len() < HEADROOM + length {
            self.bytes = vec![0; HEADROOM + length];
        }
        self.start = HEADROOM;
        self.end = HEADROOM + stream.fill(&mut self.bytes[HEADROOM..HEADROOM + length])?;
        Ok(())
    }

    /// Puts the text of `previous` from `from` on before this block's own.
    fn carry_over(&mut self, previous: &Self, from: usize) {
        let carried = &previous.text()[from..];
        if let Some(start) = self.start.checked_sub(carried.len()) {
            self.bytes[start..self.start].copy_from_slice(carried);
            self.start = start;
        } else {
            self.bytes = [carried, self.text()].concat();
            (self.start, self.end) = (0, self.bytes.len());
        }
        self.offset = previous.offset + from as u64;
    }
}

/// While one block is parsed, the next is read and the one before is collected.
/// Returns how the events ended, and the text after them that has been read.
fn read_events(
    stream: &mut Stream,
    mut block: Block,
    form: Form,
    chunk_bytes: usize,
    collector: &mut Collector,
) -> Result<(Ending, Block)> {
    let array_start = (form != Form::Lines).then_some(block.offset);
    let block_bytes = chunk_bytes * (4 * rayon::current_num_threads()).min(32);
    let mut next = Block::default();
    let mut parsed = Vec::new();
    loop {
        let window = Window {
            bytes: block.text(),
            offset: block.offset,
            is_last: stream.is_finished(),
            array_start,
        };
        let (filled, (collected, chunks)) = rayon::join(
            || next.refill(stream, block_bytes),
            || rayon::join(|| collector.add(parsed), || parse_window(window, chunk_bytes)),
        );
        filled?;
        collected?;
        parsed = chunks;
        let last = parsed.last_mut().expect("a window has at least one chunk");
        next.carry_over(&block, last.end);
        std::mem::swap(&mut block, &mut next);
        match std::mem::take(&mut last.ending) {
            Ending::Done | Ending::NeedMore => {}
            ending => return collector.add(parsed).map(|()| (ending, block)),
        }
    }
}

/// Chunks start at guessed boundaries. One that does not start where the chunk before it ended
/// was guessed wrongly, and is parsed again.
fn parse_window(window: Window, chunk_bytes: usize) -> Vec<Chunk> {
    let after = |&start: &usize| {
        let target = start + chunk_bytes;
        (target < window.bytes.len()).then(|| boundary::next_boundary(window.bytes, target))?
    };
    let starts: Vec<usize> = std::iter::successors(Some(0), after).chain([usize::MAX]).collect();
    let guessed: Vec<Chunk> = starts
        .par_windows(2)
        .with_max_len(1)
        .map(|range| chunk::parse(window, range[0], range[1]))
        .collect();
    let mut chunks: Vec<Chunk> = Vec::with_capacity(guessed.len());
    for (range, chunk) in starts.windows(2).zip(guessed) {
        match chunks.last() {
            Some(previous) if !matches!(previous.ending, Ending::Done) => break,
            Some(previous) if previous.end != range[0] => {
                chunks.push(chunk::parse(window, previous.end, range[1]))
            }
            _ => chunks.push(chunk),
        }
    }
    chunks
}
