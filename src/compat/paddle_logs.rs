//! Chooses logs the way that the flags of Paddle's own script do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Error, InFile, Result};
use crate::input::paddle::{device_of, machine_of};

pub struct LogChoice {
    /// `None` takes every log.
    pub devices: Option<Vec<u32>>,
    pub multi_machine: bool,
}

#[derive(Debug)]
pub struct PaddleLog {
    pub path: PathBuf,
    pub machine: Option<u32>,
    pub device: u32,
    /// The log's place among those of its machine.
    pub position: usize,
}

pub fn logs_in(folder: &Path, choice: &LogChoice) -> Result<Vec<PaddleLog>> {
    let machines =
        numbered_entries(folder, |path| if path.is_dir() { machine_of(path) } else { None })?;
    if !choice.multi_machine {
        let hint = if machines.is_empty() {
            ""
        } else {
            "; for its machineN folders, pass --multi_machine"
        };
        return machine_logs(folder, None, choice, hint);
    }
    if machines.is_empty() {
        return Err(Error::new("--multi_machine needs folders named machine0, machine1 and so on")
            .in_file(folder));
    }
    let mut logs = Vec::new();
    for (number, path) in machines {
        logs.extend(machine_logs(&path, Some(number), choice, "")?);
    }
    Ok(logs)
}

fn machine_logs(
    folder: &Path,
    machine: Option<u32>,
    choice: &LogChoice,
    hint: &str,
) -> Result<Vec<PaddleLog>> {
    let present = numbered_entries(folder, device_of)?;
    if present.is_empty() {
        return Err(Error::new(format!("the folder holds no workerlog.N{hint}")).in_file(folder));
    }
    let devices = choice.devices.clone().unwrap_or_else(|| present.keys().copied().collect());
    // The launcher numbers logs from 0 whichever GPUs it is given.
    let by_position = !devices.iter().all(|device| present.contains_key(device))
        && present.keys().copied().eq(0..devices.len() as u32);
    let log = |(position, &device): (usize, &u32)| {
        let suffix = if by_position { position as u32 } else { device };
        let missing =
            || Error::new(format!("--devices names {device}, but there is no workerlog.{device}"));
        let path = present.get(&suffix).ok_or_else(missing).in_file(folder)?.clone();
        Ok(PaddleLog { path, machine, device, position })
    };
    devices.iter().enumerate().map(log).collect()
}

fn numbered_entries(
    folder: &Path,
    number: impl Fn(&Path) -> Option<u32>,
) -> Result<BTreeMap<u32, PathBuf>> {
    let mut entries = BTreeMap::new();
    for entry in folder.read_dir().in_file(folder)? {
        let path = entry.in_file(folder)?.path();
        let Some(number) = number(&path) else { continue };
        if let Some(twin) = entries.insert(number, path.clone()) {
            return Err(
                Error::new(format!("has the same number as {}", twin.display())).in_file(&path)
            );
        }
    }
    Ok(entries)
}
