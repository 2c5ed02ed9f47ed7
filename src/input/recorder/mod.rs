//! Builds one process's trace from records, for the profilers that write tables and no events.
//!
//! The events get the categories and the args that Kineto would give them. So a merged file of
//! them can be read back, by us and by other tools, as a Kineto trace.

mod nccl;
mod range;

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::limits;
use crate::model::{
    ArgStore, Args, Device, Diagnostics, Interval, Kind, Nanos, Problem, Process, Shape, Slice,
    Source, Strings, Symbol, Trace, TraceBuilder, Track, TrackKind,
};
pub use nccl::{COMMUNICATOR, MESSAGE_BYTES, RANK_COUNT};
pub use range::Range;

/// Where a record is shown. Rows are shown in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Row {
    Thread(i64),
    Gpu(i64, Queue),
    /// A thread's calls of the operating system. They are apart from its own calls, since they
    /// would hide what those wait for.
    System(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    Stream(i64),
    Hardware(i64),
    Copies,
}

/// What a record is.
#[derive(Clone, Copy, PartialEq)]
pub struct Class {
    pub kind: Kind,
    pub category: &'static str,
}

impl Class {
    pub const KERNEL: Self = Self { kind: Kind::Kernel, category: "kernel" };
    pub const COPY: Self = Self { kind: Kind::Copy, category: "gpu_memcpy" };
    pub const MEMSET: Self = Self { kind: Kind::Memset, category: "gpu_memset" };
    pub const SYNC: Self = Self { kind: Kind::GpuNote, category: "cuda_sync" };
    pub const RUNTIME_CALL: Self = Self { kind: Kind::RuntimeCall, category: "cuda_runtime" };
    pub const DRIVER_CALL: Self = Self { kind: Kind::RuntimeCall, category: "cuda_driver" };
    pub const OPERATOR: Self = Self { kind: Kind::Op, category: "cpu_op" };
    pub const ANNOTATION: Self = Self { kind: Kind::Annotation, category: "user_annotation" };
    pub const SYSTEM_CALL: Self = Self { kind: Kind::Other, category: "os_runtime" };
    /// A moment that the program marked.
    pub const MARK: Self = Self { kind: Kind::Other, category: "mark" };
}

pub struct Record<'a> {
    pub row: Row,
    pub class: Class,
    pub name: &'a str,
    /// In nanoseconds. A mark has no end, and neither has a range that the capture ended in.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub correlation: Option<i64>,
    pub args: Args,
}

#[derive(Default)]
pub struct Recorder {
    pub args: ArgStore,
    pub diagnostics: Diagnostics,
    pub thread_names: HashMap<i64, String>,
    strings: Strings,
    rows: HashMap<Row, Vec<Slice>>,
}

/// The length of a range until its end is known.
const OPEN: Nanos = Nanos::MIN;

impl Recorder {
    pub fn add(&mut self, record: Record) {
        let time = |nanos: i64| Nanos::checked(nanos.into());
        let is_mark = record.class == Class::MARK;
        let (start, length) = match (record.start.and_then(time), record.end.map(time)) {
            (Some(start), _) if is_mark => (start, Nanos::ZERO),
            (Some(start), None)
                if record.class.kind != Kind::GpuNote && !record.class.kind.is_gpu_work() =>
            {
                (start, OPEN)
            }
            (Some(start), Some(Some(end))) => {
                if end < start {
                    self.diagnostics.count(Problem::NegativeLength, 1);
                }
                (start, end.max(start) - start)
            }
            _ => return self.diagnostics.count(Problem::IncompleteEvent, 1),
        };
        let slice = Slice {
            start,
            length,
            args: record.args,
            key: record.correlation.map_or(0, |id| id.max(0) as u64),
            name: self.strings.intern(record.name),
            category: self.strings.intern(record.class.category),
            kind: record.class.kind,
            shape: if is_mark { Shape::Instant } else { Shape::Span },
            ..Slice::default()
        };
        self.rows.entry(record.row).or_default().push(slice);
    }

    /// Takes in records that were read apart, and come after its own.
    pub fn absorb(&mut self, other: Self) {
        let symbols: Vec<Symbol> = other.strings.table(|text| self.strings.intern(text));
        let args_offset = self.args.end();
        self.args.bytes.extend_from_slice(&other.args.bytes);
        self.diagnostics.absorb(&other.diagnostics);
        self.thread_names.extend(other.thread_names);
        for (row, slices) in other.rows {
            self.rows.entry(row).or_default().extend(slices.into_iter().map(|slice| Slice {
                name: symbols[slice.name.index()],
                category: symbols[slice.category.index()],
                args: slice.args.moved_by(args_offset),
                ..slice
            }));
        }
    }

    pub fn record_count(&self) -> usize {
        self.rows.values().map(Vec::len).sum()
    }

    /// The numbers of the GPUs that did work, ascending.
    pub fn gpus(&self) -> Vec<i64> {
        let mut gpus = Vec::new();
        for (row, slices) in &self.rows {
            if let Row::Gpu(gpu, _) = row
                && slices.iter().any(|slice| slice.kind.is_gpu_work())
            {
                gpus.push(*gpu);
            }
        }
        gpus.sort_unstable();
        gpus.dedup();
        gpus
    }

    /// `epoch` is added to all times.
    pub fn finish(
        mut self,
        pid: Option<i64>,
        name: &str,
        epoch: Nanos,
        source: Source,
    ) -> Result<Trace> {
        if self.rows.len() > limits::TRACKS {
            let message = format!("the file has more than the limit of {} tracks", limits::TRACKS);
            return Err(Error::limit(message));
        }
        self.close_open_ranges();
        let mut rows: Vec<(Row, Vec<Slice>)> = self.rows.into_iter().collect();
        rows.sort_unstable_by_key(|(row, _)| *row);

        let mut builder = TraceBuilder::default();
        for (row, slices) in rows {
            let process = process_of(row, pid, name);
            if builder.trace.processes.last() != Some(&process) {
                builder.add_process(process);
            }
            let process = builder.trace.processes.len() - 1;
            builder.add_track(Track { process, slices, ..track_of(row, &self.thread_names) });
        }
        builder.trace.strings = self.strings;
        builder.trace.args = self.args;
        builder.trace.diagnostics = self.diagnostics;
        builder.trace.source = source;

        let mut trace = builder.finish();
        trace.shift_slices(epoch);
        // Chrome JSON counts from here, so that a double holds its times exactly.
        trace.time_base = trace.extent().unwrap_or_default().start.floor_to_micros();
        let base = trace.time_base.get().to_string();
        trace.metadata.push(("baseTimeNanoseconds".into(), base.into_bytes()));
        nccl::describe_kernels(&mut trace);
        Ok(trace)
    }

    fn close_open_ranges(&mut self) {
        let known_time =
            |slice: &Slice| Interval { start: slice.start, end: slice.end().max(slice.start) };
        let extent = self.rows.values().flatten().map(known_time).reduce(Interval::hull);
        for slice in self.rows.values_mut().flatten().filter(|slice| slice.length == OPEN) {
            slice.length = extent.unwrap_or_default().end - slice.start;
            self.diagnostics.count(Problem::UnmatchedBegin, 1);
        }
    }
}

fn process_of(row: Row, pid: Option<i64>, name: &str) -> Process {
    let (id, label, device) = match row {
        Row::Thread(_) => {
            (pid.map_or("host".into(), |pid| pid.to_string()), "CPU".into(), Device::Cpu)
        }
        Row::Gpu(gpu, _) => (gpu.to_string(), format!("GPU {gpu}"), Device::Gpu),
        Row::System(_) => ("system".into(), "OS".into(), Device::Profiler),
    };
    Process { id, name: name.into(), label, device, ..Process::default() }
}

fn track_of(row: Row, thread_names: &HashMap<i64, String>) -> Track {
    let (id, name) = match row {
        Row::Thread(tid) => match thread_names.get(&tid) {
            Some(name) => (tid.to_string(), format!("thread {tid} ({name})")),
            None => (tid.to_string(), format!("thread {tid}")),
        },
        Row::System(tid) => (format!("OS calls of thread {tid}"), String::new()),
        Row::Gpu(_, Queue::Stream(stream)) => (stream.to_string(), format!("stream {stream}")),
        Row::Gpu(_, Queue::Hardware(queue)) => (queue.to_string(), format!("queue {queue}")),
        Row::Gpu(_, Queue::Copies) => ("copies".into(), "copies".into()),
    };
    let kind = if matches!(row, Row::Gpu(..)) { TrackKind::Stream } else { TrackKind::Thread };
    Track { id, name, kind, ..Track::default() }
}
