//! Reads the job lines of one workerlog, and tells which step each job is in.

use std::sync::LazyLock;

use memchr::{memchr_iter, memmem, memrchr};
use regex::bytes::{CaptureLocations, Regex};

use crate::error::{Error, Result};
use crate::input::stream::Stream;
use crate::limits;
use crate::model::{Kind, Nanos, Position, Problem, Slice, Symbol, Trace, Unit, json};

const BLOCK_BYTES: usize = 1 << 20;
/// Both kinds of line hold this, and finding it is much faster than running a regex over a log.
const KEYWORD: &[u8] = b"Profiler ";
const JOB_PREFIX: &[u8] = b"Profiler Info: Job (";

static JOB: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?-u)^Profiler Info: Job \((\d{1,10})\), type = (\w{1,200}), micro_batch_id = (-?\d{1,10}), ",
        r"job_start_time = (\d+\.\d+), job_end_time = (\d+\.\d+)"
    ))
    .unwrap()
});
static START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)^Profiler start at step (\d{1,9}) and end at step (-?\d{1,10})").unwrap()
});

pub fn has_job_line(head: &[u8]) -> bool {
    memmem::find_iter(head, JOB_PREFIX).any(|at| JOB.is_match(&head[at..]))
}

/// Returns the jobs, whose strings, args and problems go to `trace`.
pub fn read(mut stream: Stream, trace: &mut Trace) -> Result<Vec<Slice>> {
    let mut log = Log::default();
    let mut groups = JOB.capture_locations();
    let (mut buffer, mut line) = (Vec::new(), 1);
    while !stream.is_finished() {
        let unfinished = buffer.len();
        if unfinished > limits::LINE_BYTES {
            let message =
                format!("the line is longer than the limit of {} MiB", limits::LINE_BYTES >> 20);
            return Err(Error::limit(message).at(Position::Line(line)));
        }
        stream.append(&mut buffer, BLOCK_BYTES)?;
        let last_break = memrchr(b'\n', &buffer[unfinished..]).map_or(0, |at| unfinished + at + 1);
        let whole = if stream.is_finished() { buffer.len() } else { last_break };
        let mut counted = 0;
        for at in memmem::find_iter(&buffer[..whole], KEYWORD).chain([whole]) {
            line += memchr_iter(b'\n', &buffer[counted..at]).count() as u64;
            counted = at;
            log.read_line(&buffer[..at], &buffer[at..whole], Position::Line(line), &mut groups);
        }
        buffer.drain(..whole);
    }
    if let Some(damage) = stream.damage {
        log.trace.diagnostics.raise(damage, Position::Line(line));
    }
    *trace = log.trace;
    Ok(log.jobs)
}

#[derive(Default)]
struct Log {
    trace: Trace,
    jobs: Vec<Slice>,
    run: Run,
    /// The steps of a start line that no job has followed yet.
    announced: Option<(u32, i64)>,
    name: Vec<u8>,
}

/// The launcher appends to a log, so one log can hold several runs.
#[derive(Default)]
struct Run {
    index: u32,
    /// The first profiled step and the one after the last.
    range: Option<(u32, i64)>,
    thread: Vec<u8>,
    opening_type: Option<Symbol>,
    steps: u32,
}

impl Log {
    fn read_line(
        &mut self,
        before: &[u8],
        text: &[u8],
        line: Position,
        groups: &mut CaptureLocations,
    ) {
        if JOB.captures_read(groups, text).is_some() {
            let fields = [1, 2, 3, 4, 5]
                .map(|group| groups.get(group).map_or(&[][..], |(start, end)| &text[start..end]));
            if let Some(range) = self.announced.take() {
                self.begin_run_if_new(range, logging_thread(before));
            }
            self.add_job(fields, line);
        } else if text.starts_with(JOB_PREFIX) {
            self.trace.diagnostics.raise(Problem::BrokenJobLine, line);
        } else if let Some(found) = START.captures(text) {
            self.announced =
                json::text(&found[1]).parse().ok().zip(json::text(&found[2]).parse().ok());
        }
    }

    /// The start line also repeats within a run, so it alone does not begin one.
    fn begin_run_if_new(&mut self, range: (u32, i64), thread: &[u8]) {
        let run = &self.run;
        let complete =
            range.1 > range.0.into() && i64::from(range.0) + i64::from(run.steps) >= range.1;
        if run.range != Some(range) || run.thread != thread || complete {
            let index = run.index + u32::from(run.steps > 0);
            self.run = Run { index, range: Some(range), thread: thread.to_vec(), ..Run::default() };
            self.trace.source.numbered_steps = true;
        }
    }

    fn add_job(&mut self, [id, job_type, micro_batch, start, end]: [&[u8]; 5], line: Position) {
        let diagnostics = &mut self.trace.diagnostics;
        let chunk_digits = job_type.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let base_type = &job_type[..job_type.len() - chunk_digits];
        if matches!(base_type, b"recv_forward" | b"send_backward") {
            return diagnostics.raise(Problem::DroppedJob, line);
        }
        let [Some(start), Some(end)] = [start, end].map(|time| Nanos::parse(time, Unit::Millis))
        else {
            return diagnostics.raise(Problem::BrokenJobLine, line);
        };
        let category = self.trace.strings.intern_utf8(job_type);
        let micro_batch: i64 = json::text(micro_batch).parse().unwrap_or_default();
        if job_type != b"default"
            && *self.run.opening_type.get_or_insert(category) == category
            && micro_batch == 0
        {
            self.run.steps += 1;
        }
        if start == Nanos::ZERO {
            return diagnostics.raise(Problem::UntimedEvent, line);
        }
        if end < start {
            diagnostics.raise(Problem::NegativeLength, line);
        }
        let run = &self.run;
        let step = run
            .steps
            .checked_sub(1)
            .map(|done| run.range.map_or(0, |range| range.0).saturating_add(done));
        self.name.clear();
        [job_type, b"_", id].iter().for_each(|part| self.name.extend_from_slice(part));
        let args = self.trace.args.add(false, |out| write_args(micro_batch, step, run.index, out));
        self.jobs.push(Slice {
            start,
            length: end.max(start) - start,
            args,
            key: step.map_or(0, |number| Slice::job_key(run.index, number)),
            name: self.trace.strings.intern_utf8(&self.name),
            category,
            extra_fields: self.trace.strings.intern(colour(base_type)),
            kind: Kind::Job,
            ..Slice::default()
        });
    }
}

fn write_args(micro_batch: i64, step: Option<u32>, run: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"micro_batch_id\":");
    json::write_integer(micro_batch, out);
    for (key, value) in [(",\"step\":", step), (",\"run\":", Some(run).filter(|&run| run > 0))] {
        if let Some(value) = value {
            out.extend_from_slice(key.as_bytes());
            json::write_integer(value, out);
        }
    }
    out.push(b'}');
}

/// The colours of Paddle's script, extended to the types that it leaves plain.
fn colour(job_type: &[u8]) -> &'static str {
    match job_type {
        b"forward" => r#","cname":"thread_state_running""#,
        b"optimizer" | b"optimize" => r#","cname":"rail_response""#,
        b"default" => r#","cname":"thread_state_unknown""#,
        _ if job_type.starts_with(b"backward") => r#","cname":"rail_idle""#,
        _ => "",
    }
}

/// The thread id in a glog prefix: `I1020 09:15:07.265326 22317 file.cc:217] `.
fn logging_thread(before: &[u8]) -> &[u8] {
    let prefix = &before[before.len().saturating_sub(200)..];
    let line = &prefix[memrchr(b'\n', prefix).map_or(0, |at| at + 1)..];
    line.trim_ascii().rsplit(|&byte| byte == b' ').nth(1).unwrap_or_default()
}
