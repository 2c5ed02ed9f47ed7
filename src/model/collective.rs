//! One rank's part in a collective operation.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Interval, Nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CollectiveKind {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Barrier,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    /// NCCL's kernel for sends, receives and all-to-all, where nothing tells which it was.
    SendRecv,
    Send,
    Recv,
    Unknown,
}

impl CollectiveKind {
    /// No member can finish before all have taken part, so all leave at about one time.
    pub fn ends_together(self) -> bool {
        matches!(self, Self::AllReduce | Self::AllGather | Self::ReduceScatter | Self::Barrier)
    }
}

/// A process group. Traces that name none have only the default one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    pub name: String,
    /// The ranks as the trace lists them, which tells equally named groups apart.
    pub members: String,
    pub size: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Collective {
    pub time: Interval,
    /// The time that decides which step owns it, if one is known.
    pub launched: Option<Nanos>,
    pub kind: CollectiveKind,
    pub group: Arc<Group>,
    pub sequence: Option<u64>,
    /// The larger of the input and the output, as nccl-tests counts.
    pub bytes: Option<u64>,
}
