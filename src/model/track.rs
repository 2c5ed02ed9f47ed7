//! Processes and their tracks, under the ids and names that the source gave them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Slice};

/// In the order in which a rank's processes are shown.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Cpu,
    #[default]
    Unknown,
    Gpu,
    /// A row that the profiler made up for its own records.
    Profiler,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: String,
    pub name: String,
    /// Such as `CPU` or `GPU 3`.
    pub label: String,
    pub device: Device,
    pub sort_index: Option<i64>,
    /// For a device whose `id` is not its number, or whose work is spread over several processes.
    pub gpu: Option<GpuId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuId {
    pub number: u32,
    /// The index of the process that stands for the device.
    pub process: usize,
}

impl Process {
    /// What its producer calls a device.
    pub fn device_name(&self) -> String {
        self.gpu.map_or_else(|| self.id.clone(), |gpu| gpu.number.to_string())
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum TrackKind {
    #[default]
    Thread,
    Stream,
    /// A pipeline stage's jobs.
    Jobs,
    /// Spans of one category that belong to no thread.
    Async,
    Counter,
}

#[derive(Clone, Debug, Default)]
pub struct Track {
    /// An index into the trace's processes.
    pub process: usize,
    pub id: String,
    pub name: String,
    pub kind: TrackKind,
    pub sort_index: Option<i64>,
    /// Sorted by [`Slice::order`], but on a track of transfers ties keep their recorded order.
    pub slices: Vec<Slice>,
}

impl Track {
    pub fn sort(&mut self) {
        // NPKit's stamps go stale, so a span of no length may well come before a longer one that
        // starts at the same time.
        if self.has_transfers() {
            self.slices.sort_by_key(|slice| slice.start);
        } else {
            self.slices.sort_by_key(Slice::order);
        }
    }

    /// Only a cut record can stand before the first transfer, so the first few tell.
    pub fn has_transfers(&self) -> bool {
        self.slices.iter().take(64).any(|slice| slice.kind == Kind::Transfer)
    }
}
