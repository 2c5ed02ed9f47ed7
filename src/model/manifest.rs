//! What our JSON output records about itself, so that it can be read back. This is a stored
//! format: a change that an older file would not survive needs a new version and a migration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Device, InputFormat, Nanos, RankOrigin, Source, Summary, Trace, TrackKind};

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

impl Manifest {
    pub fn new(sources: &[Summary], origin: Nanos) -> Self {
        let record = |Summary { source, .. }: &Summary| ManifestSource {
            name: source.name(),
            rank: source.rank,
            rank_from: source.rank_origin,
            world_size: source.world_size,
            host: source.host.clone(),
            devices: source.devices.clone(),
            offset_ns: source.offset.get(),
            numbered_steps: source.numbered_steps,
        };
        Self {
            version: FORMAT_VERSION,
            origin_ns: origin.get().to_string(),
            sources: sources.iter().map(record).collect(),
        }
    }

    pub fn into_sources(self) -> Vec<Source> {
        // A rank that only counted one output's inputs would clash with that of the next output.
        let is_alone = self.sources.len() == 1;
        let restore = |source: ManifestSource| Source {
            original_name: Some(source.name),
            format: InputFormat::Tracebraid,
            rank: source.rank.filter(|_| !is_alone || source.rank_from != RankOrigin::Order),
            rank_origin: source.rank_from,
            world_size: source.world_size,
            host: source.host,
            devices: source.devices,
            offset: Nanos::new(source.offset_ns),
            numbered_steps: source.numbered_steps,
            ..Source::default()
        };
        self.sources.into_iter().map(restore).collect()
    }
}

impl TrackIdentity {
    pub fn new(source: usize, trace: &Trace, track: usize) -> Self {
        let track = &trace.tracks[track];
        let process = &trace.processes[track.process];
        Self {
            source,
            pid: process.id.clone(),
            process: process.name.clone(),
            label: process.label.clone(),
            device: process.device,
            tid: track.id.clone(),
            name: track.name.clone(),
            kind: track.kind,
            sort_index: track.sort_index,
        }
    }
}
