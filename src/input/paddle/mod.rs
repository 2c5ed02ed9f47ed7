//! PaddlePaddle workerlogs: which files they are, and whose.

mod jobs;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Adapter, Claim, Item, ReadOptions, folder_of, lower_case_name, without_compression};
use crate::error::Result;
use crate::model::{Device, Process, Trace, TraceBuilder, Track, TrackKind};

const NO_JOBS: &str = "it has no timed `Profiler Info: Job` lines; Paddle prints them on CUDA builds while its job schedule profiler is on";

pub struct Paddle;

impl Adapter for Paddle {
    fn name(&self) -> &'static str {
        "paddle"
    }

    /// A workerlog may have no job lines, or only after much other output.
    fn claim_name(&self, name: &str) -> Option<Claim> {
        device_in_name(name).map(|_| Claim::default())
    }

    fn claim_content(&self, _name: &str, head: &[u8]) -> Option<Claim> {
        jobs::has_job_line(head).then(Claim::default)
    }

    /// A log's suffix counts processes on its machine, so ranks need the size of the machines.
    fn arrange(&self, mut items: Vec<Item>) -> Result<Vec<Item>> {
        let mut widths: HashMap<PathBuf, u32> = HashMap::new();
        for item in &mut items {
            let Some(device) = device_of(&item.path) else { continue };
            let folder = folder_of(&item.path);
            item.unit =
                if machine_of(folder).is_some() { folder_of(folder) } else { folder }.to_owned();
            let width = widths.entry(item.unit.clone()).or_default();
            *width = device.saturating_add(1).max(*width);
        }
        for item in &mut items {
            let machine = machine_of(folder_of(&item.path)).unwrap_or(0);
            item.claim.rank = device_of(&item.path)
                .and_then(|device| machine.checked_mul(widths[&item.unit])?.checked_add(device));
        }
        Ok(items)
    }

    fn read(&self, item: &Item, _: &ReadOptions) -> Result<Vec<Trace>> {
        let mut builder = TraceBuilder::default();
        let slices = jobs::read(item.blobs[0].text()?, &mut builder.trace)?;
        let device = device_of(&item.path).unwrap_or(0);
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
            slices,
        });
        let source = &mut builder.trace.source;
        source.format = "paddle-log";
        source.host = machine_of(folder_of(&item.path)).map(|number| format!("machine{number}"));
        source.why_empty = Some(NO_JOBS.into());
        Ok(vec![builder.finish()])
    }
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
