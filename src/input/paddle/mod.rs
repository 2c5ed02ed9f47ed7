//! PaddlePaddle workerlogs: which files they are, and whose.

mod folder;
mod jobs;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use folder::{LogChoice, PaddleLog, logs_in};

use super::{Adapter, Claim, Item, ReadOptions, folder_of, lower_case_name, without_compression};
use crate::error::Result;
use crate::model::{Device, InputFormat, Process, Trace};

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
        let mut trace = jobs::read(item.open()?)?;
        let device = device_of(&item.path).unwrap_or(0);
        trace.source.format = InputFormat::PaddleLog;
        trace.source.host =
            machine_of(folder_of(&item.path)).map(|number| format!("machine{number}"));
        trace.processes.push(Process {
            id: device.to_string(),
            label: format!("GPU {device}"),
            device: Device::Gpu,
            ..Process::default()
        });
        Ok(vec![trace])
    }
}

fn device_in_name(name: &str) -> Option<u32> {
    without_compression(name).strip_prefix("workerlog.")?.parse().ok()
}

fn device_of(log: &Path) -> Option<u32> {
    device_in_name(&lower_case_name(log))
}

fn machine_of(folder: &Path) -> Option<u32> {
    lower_case_name(folder).strip_prefix("machine")?.trim_start_matches(['_', '-']).parse().ok()
}
