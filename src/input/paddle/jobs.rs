//! Turns one process's job lines into slices, and tells which run and step each job is in.

use crate::model::{
    Diagnostics, Kind, Nanos, Position, Problem, Slice, Symbol, TraceBuilder, Unit, json,
};

/// With no start line, only a silence this long and a new thread show that the job was restarted.
const RESTART_GAP: Nanos = Nanos::from_micros(10_000_000);

/// The fields of a job line, as text.
pub struct JobLine<'a> {
    pub prefix: &'a [u8],
    pub id: &'a [u8],
    pub job_type: &'a [u8],
    pub micro_batch: &'a [u8],
    pub start: &'a [u8],
    pub end: &'a [u8],
    pub position: Position,
}

/// What one process printed. The launcher appends to a log, so it can hold several runs.
#[derive(Default)]
pub struct Log {
    pub runs: Vec<Run>,
    /// The steps of a start line that no job has followed yet.
    pub announced: Option<(u32, i64)>,
    /// Room to put a job's name together.
    name: Vec<u8>,
}

#[derive(Default)]
pub struct Run {
    /// It has the jobs' strings and args.
    pub builder: TraceBuilder,
    pub jobs: Vec<Slice>,
    /// The first profiled step and the one after the last.
    range: Option<(u32, i64)>,
    thread: Vec<u8>,
    opening_type: Option<Symbol>,
    /// How many have begun.
    steps: u32,
}

impl Log {
    pub fn add_job(&mut self, line: &JobLine, diagnostics: &mut Diagnostics) {
        let base_type = without_chunk(line.job_type);
        if matches!(base_type, b"recv_forward" | b"send_backward") {
            return diagnostics.raise(Problem::DroppedJob, line.position);
        }
        let [Some(start), Some(end)] =
            [line.start, line.end].map(|time| Nanos::parse(time, Unit::Millis))
        else {
            return diagnostics.raise(Problem::BrokenJobLine, line.position);
        };
        self.begin_run_if_new(line, start);
        let run_index = self.runs.len() as u32 - 1;
        let run = self.runs.last_mut().expect("a run has begun");
        let trace = &mut run.builder.trace;

        let category = trace.strings.intern_utf8(line.job_type);
        let micro_batch: i64 = json::text(line.micro_batch).parse().unwrap_or_default();
        if line.job_type != b"default"
            && *run.opening_type.get_or_insert(category) == category
            && micro_batch == 0
        {
            run.steps += 1;
        }
        if start == Nanos::ZERO {
            return diagnostics.raise(Problem::UntimedEvent, line.position);
        }
        if end < start {
            diagnostics.raise(Problem::NegativeLength, line.position);
        }
        let first_step = run.range.map_or(0, |(first, _)| first);
        let step = run.steps.checked_sub(1).map(|done| first_step.saturating_add(done));
        self.name.clear();
        for part in [line.job_type, b"_", line.id] {
            self.name.extend_from_slice(part);
        }
        run.jobs.push(Slice {
            start,
            length: end.max(start) - start,
            args: trace.args.add(false, |out| write_args(micro_batch, step, run_index, out)),
            key: step.map_or(0, |number| Slice::job_key(run_index, number)),
            name: trace.strings.intern_utf8(&self.name),
            category,
            extra_fields: trace.strings.intern(colour(base_type)),
            kind: Kind::Job,
            ..Slice::default()
        });
    }

    fn begin_run_if_new(&mut self, line: &JobLine, start: Nanos) {
        let range = self.announced.take();
        let is_new = match (self.runs.last(), range) {
            (None, _) => true,
            // The start line also repeats within a run, so it alone does not begin one.
            (Some(run), Some((first, end))) => {
                let is_complete =
                    end > first.into() && i64::from(first) + i64::from(run.steps) >= end;
                run.range != range || run.thread != logging_thread(line.prefix) || is_complete
            }
            (Some(run), None) => {
                run.jobs.last().is_some_and(|last| start - last.end() > RESTART_GAP)
                    && run.thread != logging_thread(line.prefix)
            }
        };
        if !is_new {
            return;
        }
        // Jobs that came before any step, as a start-up program's do, go with the next run.
        let mut run = self.runs.pop_if(|run| run.steps == 0).unwrap_or_default();
        run.range = range;
        run.thread = logging_thread(line.prefix).to_vec();
        run.opening_type = None;
        run.builder.trace.source.numbered_steps = range.is_some();
        self.runs.push(run);
    }
}

/// `forward` for `forward1`: with virtual stages, a type ends in its chunk's number.
fn without_chunk(job_type: &[u8]) -> &[u8] {
    let digits = job_type.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    &job_type[..job_type.len() - digits]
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
fn logging_thread(prefix: &[u8]) -> &[u8] {
    prefix.trim_ascii().rsplit(|&byte| byte == b' ').nth(1).unwrap_or_default()
}
