//! What is in each source, what is wrong with it, and what to do about that.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{layers, steps};
use crate::model::{
    Diagnostic, Diagnostics, InputFormat, Kind, Nanos, Position, Problem, RankOrigin, Severity,
    Shape, Trace, json,
};

#[derive(Debug, Serialize, JsonSchema)]
pub struct InfoResult {
    pub sources: Vec<SourceInfo>,
    /// Inputs that could not be read.
    pub failed: Vec<FileNote>,
    pub skipped: Vec<FileNote>,
    /// About the sources together.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FileNote {
    pub path: String,
    pub reason: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SourceInfo {
    pub path: String,
    pub format: InputFormat,
    pub rank: Option<u32>,
    pub rank_from: RankOrigin,
    pub world_size: Option<u32>,
    pub host: Option<String>,
    pub devices: Vec<String>,
    /// With the file's time base, so usually since the Unix epoch.
    pub start_us: Nanos,
    pub end_us: Nanos,
    pub offset_us: Nanos,
    /// Counts by kind.
    pub events: BTreeMap<&'static str, usize>,
    pub launch_arrows: usize,
    pub other_arrows: usize,
    /// The steps' numbers.
    pub steps: Vec<u64>,
    pub has_stacks: bool,
    pub has_shapes: bool,
    /// A choice made in reading, such as NPKit's event ids.
    pub remark: Option<String>,
    pub diagnostics: Vec<DiagnosticRow>,
    /// What the trace lacks, and how to record it.
    pub missing: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct DiagnosticRow {
    #[schemars(with = "String")]
    pub kind: Problem,
    pub severity: Severity,
    pub count: u64,
    pub first: Option<Position>,
    pub description: &'static str,
    pub advice: &'static str,
}

impl DiagnosticRow {
    pub fn all(diagnostics: &Diagnostics) -> Vec<Self> {
        let row = |(kind, found): (Problem, Diagnostic)| Self {
            kind,
            severity: kind.severity(),
            count: found.count,
            first: found.first,
            description: kind.description(),
            advice: kind.advice(),
        };
        diagnostics.iter().map(row).collect()
    }
}

pub fn has_shapes(trace: &Trace) -> bool {
    trace.slices().any(|slice| {
        slice.kind == Kind::Op && json::get(&trace.args[slice.args], "Input Dims").is_some()
    })
}

/// Leaves `diagnostics` empty: they are in the source's summary.
pub fn analyse(trace: &Trace) -> SourceInfo {
    let mut events = BTreeMap::new();
    for slice in trace.slices() {
        let kind = match slice.shape {
            Shape::Span => slice.kind.label(),
            Shape::Instant => "instant",
            Shape::Sample => "counter",
        };
        *events.entry(kind).or_default() += 1;
    }
    let has = |kind: Kind| events.contains_key(kind.label());
    let (has_stacks, has_shapes) = (has(Kind::Python) || has(Kind::Module), has_shapes(trace));
    let (source, extent) = (&trace.source, trace.extent().unwrap_or_default());
    let is_torch = has(Kind::Op) || has(Kind::Kernel) || has(Kind::RuntimeCall);
    let lacks = [
        (is_torch && trace.gpu_work().next().is_none(), steps::NO_GPU_WORK),
        (!has(Kind::Transfer) && trace.steps.is_empty(), steps::NO_STEPS),
        (is_torch && !has(Kind::Module), layers::NO_MODULES),
        (is_torch && !has_shapes, layers::NO_SHAPES),
    ];
    SourceInfo {
        path: source.path_text(),
        format: source.format,
        rank: source.rank,
        rank_from: source.rank_origin,
        world_size: source.world_size,
        host: source.host.clone(),
        devices: source.devices.clone(),
        start_us: extent.start,
        end_us: extent.end,
        offset_us: source.offset,
        launch_arrows: trace.launches.len(),
        other_arrows: trace.flows.len(),
        steps: trace.steps.iter().map(|step| step.number).collect(),
        has_stacks,
        has_shapes,
        remark: source.remark.clone(),
        diagnostics: Vec::new(),
        missing: super::lacks(trace, lacks),
        events,
    }
}
