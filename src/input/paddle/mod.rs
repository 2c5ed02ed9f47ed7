//! PaddlePaddle workerlogs: which files they are, and whose.

mod jobs;
mod lines;
mod rotation;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{
    Adapter, Claim, Item, ReadOptions, Skipped, folder_of, lower_case_name, without_compression,
};
use crate::error::{InFile, Result};
use crate::model::{Advice, Device, Process, RankOrigin, Slice, Trace, Track, TrackKind, json};

const NO_JOBS: &str = "it has no timed `Profiler Info: Job` lines; Paddle prints them on CUDA builds while its job schedule profiler is on";

pub static ADVICE: Advice = Advice {
    profiler: "paddle",
    gpu_work: "no GPU events: workerlogs time whole jobs; paddle.profiler.Profiler with ProfilerTarget.GPU records kernels",
    steps: "no steps: call the profiler's step(), or pass Options::step_marker",
    modules: "no module calls: Paddle records none in a form that can be read",
    shapes: "no shapes: Paddle records none in a form that can be read",
    collectives: "no collectives: record NCCL's kernels with paddle.profiler.Profiler and ProfilerTarget.GPU",
    sizes: "some sizes were not recorded: Paddle's profiler gives none",
};

pub struct Paddle;

impl Adapter for Paddle {
    fn name(&self) -> &'static str {
        "paddle"
    }

    fn advice(&self) -> Vec<&'static Advice> {
        vec![&ADVICE]
    }

    /// A workerlog may have no job lines, or only after much other output.
    fn claim_name(&self, name: &str) -> Option<Claim> {
        device_in_name(rotation::split(name).0).map(|_| Claim::default())
    }

    fn claim_content(&self, _name: &str, head: &[u8]) -> Option<Claim> {
        lines::has_job_line(head).then(Claim::default)
    }

    /// A log's suffix counts processes on its machine, so ranks need the size of the machines.
    fn arrange(&self, items: Vec<Item>, _: &mut Vec<Skipped>) -> Result<Vec<Item>> {
        let mut items = rotation::join(items);
        let mut widths: HashMap<PathBuf, u32> = HashMap::new();
        for item in &mut items {
            let Some(device) = process_of(item) else { continue };
            let folder = folder_of(&item.path);
            item.unit =
                if machine_of(folder).is_some() { folder_of(folder) } else { folder }.to_owned();
            let width = widths.entry(item.unit.clone()).or_default();
            *width = device.saturating_add(1).max(*width);
        }
        for item in &mut items {
            let machine = machine_of(folder_of(&item.path)).unwrap_or(0);
            item.claim.rank = process_of(item)
                .and_then(|device| machine.checked_mul(widths[&item.unit])?.checked_add(device));
        }
        Ok(items)
    }

    /// Each run of each process in the log is a source.
    fn read(&self, item: &Item, _: &ReadOptions) -> Result<Vec<Trace>> {
        let mut reader = lines::Reader::new();
        for blob in &item.blobs {
            reader.read(blob.open()?).in_file(&blob.path)?;
        }
        reader.logs.retain(|_, log| !log.runs.is_empty());
        let labels_are_ranks = reader.logs.len() > 1 || item.rank().is_none();
        let mut traces = Vec::new();
        for (label, log) in reader.logs {
            let rank = if labels_are_ranks { label } else { None };
            for run in log.runs {
                traces.push(build(item, rank, run));
            }
        }
        if traces.is_empty() {
            traces.push(build(item, None, jobs::Run::default()));
        }
        traces[0].diagnostics = reader.diagnostics;
        Ok(traces)
    }
}

fn build(item: &Item, rank: Option<u32>, run: jobs::Run) -> Trace {
    let mut builder = run.builder;
    let device = rank.or(process_of(item)).unwrap_or(0);
    let process = builder.add_process(Process {
        id: device.to_string(),
        label: format!("GPU {device}"),
        device: Device::Gpu,
        ..Process::default()
    });
    builder.add_track(Track {
        process,
        id: "1".into(),
        name: "jobs".into(),
        kind: TrackKind::Jobs,
        sort_index: None,
        slices: run.jobs,
    });
    let source = &mut builder.trace.source;
    source.format = "paddle-log".into();
    source.advice = &ADVICE;
    source.host = machine_of(folder_of(&item.path)).map(|number| format!("machine{number}"));
    source.why_empty = Some(NO_JOBS.into());
    if rank.is_some() {
        source.rank = rank;
        source.rank_origin = RankOrigin::Trace;
    }
    builder.finish()
}

/// The number in a log's name, even if only rotated parts of it are left.
fn process_of(item: &Item) -> Option<u32> {
    device_in_name(rotation::split(&lower_case_name(&item.path)).0)
}

fn device_in_name(name: &str) -> Option<u32> {
    without_compression(name).strip_prefix("workerlog.")?.parse().ok()
}

pub fn device_of(log: &Path) -> Option<u32> {
    device_in_name(&lower_case_name(log))
}

pub fn machine_of(folder: &Path) -> Option<u32> {
    lower_case_name(folder).strip_prefix("machine")?.trim_start_matches(['_', '-']).parse().ok()
}

/// One micro-batch's way through one stage, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    pub is_backward: bool,
    pub micro_batch: u32,
    /// Which of the rank's virtual stages it is.
    pub chunk: u32,
}

/// `None` for a job that takes nothing from another stage, such as the optimizer.
pub fn pass_of(trace: &Trace, job: &Slice) -> Option<Pass> {
    let job_type = &trace.strings[job.category];
    let base_type = job_type.trim_end_matches(|character: char| character.is_ascii_digit());
    let is_backward = match base_type {
        "forward" => false,
        // A zero-bubble schedule splits the backward pass; only this half feeds the stage before.
        "backward" | "backward_b" => true,
        _ => return None,
    };
    if let Some(micro_batch) = json::get_number(&trace.args[job.args], "micro_batch_id") {
        let chunk = job_type[base_type.len()..].parse().unwrap_or(0);
        return Some(Pass { is_backward, micro_batch, chunk });
    }
    // A dygraph record is named `F3`, or `F3_VP1`.
    let numbers = trace.name(job).get(1..)?;
    let (micro_batch, chunk) = numbers.split_once("_VP").unwrap_or((numbers, "0"));
    Some(Pass { is_backward, micro_batch: micro_batch.parse().ok()?, chunk: chunk.parse().ok()? })
}
