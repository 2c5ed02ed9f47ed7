//! What our JSON output records about itself, so that it can be read back. This is a stored
//! format: a change that an older file would not survive needs a new version and a migration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Device, RankOrigin, TrackKind};

pub const FORMAT_VERSION: u32 = 1;
pub const STEP_CATEGORY: &str = "step";

/// The top-level `tracebraid` key.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    pub version: u32,
    /// The time of `ts` 0, in nanoseconds. It is text because doubles cannot hold it.
    pub origin_ns: String,
    pub sources: Vec<ManifestSource>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ManifestSource {
    /// The name of the file or folder that was read.
    pub name: String,
    pub rank: Option<u32>,
    pub rank_from: RankOrigin,
    pub world_size: Option<u32>,
    pub host: Option<String>,
    pub devices: Vec<String>,
    /// What was added to the recorded times.
    pub offset_ns: i64,
    pub numbered_steps: bool,
}

/// The `tracebraid` arg of a `thread_name` event: the source track that the row shows.
/// The lanes of one track have equal identities; the row of steps has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TrackIdentity {
    /// An index into the manifest's sources.
    pub source: usize,
    pub pid: String,
    pub process: String,
    pub label: String,
    pub device: Device,
    pub tid: String,
    pub name: String,
    pub kind: TrackKind,
    pub sort_index: Option<i64>,
}
