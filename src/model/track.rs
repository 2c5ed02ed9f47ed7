//! Processes and their tracks, under the ids and names that the source gave them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Slice;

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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub id: String,
    pub name: String,
    /// Such as `CPU` or `GPU 3`.
    pub label: String,
    pub device: Device,
    pub sort_index: Option<i64>,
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
    /// Sorted by [`Slice::order`].
    pub slices: Vec<Slice>,
}

impl Track {
    pub fn sort(&mut self) {
        self.slices.sort_by_key(Slice::order);
    }
}
