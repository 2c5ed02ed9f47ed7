//! What is in each source, what is wrong with it, and what to do about that.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::table::Table;
use super::{Outcome, layers, steps};
use crate::dataset::{Dataset, View};
use crate::error::Result;
use crate::input::torch::has_shapes;
use crate::model::{
    Diagnostic, Diagnostics, Kind, Nanos, Position, Problem, RankOrigin, Severity, Shape,
};
use crate::text::word;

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
    pub format: &'static str,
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
    pub description: String,
    pub advice: String,
}

impl DiagnosticRow {
    pub fn all(diagnostics: &Diagnostics) -> Vec<Self> {
        let row = |(kind, found): (Problem, Diagnostic)| Self {
            kind,
            severity: kind.severity(),
            count: found.count,
            first: found.first,
            description: kind.description().into(),
            advice: kind.advice().into(),
        };
        diagnostics.iter().map(row).collect()
    }
}

impl Outcome for InfoResult {
    fn tables(&self) -> Vec<Table> {
        let table = Table::of("sources", &self.sources)
            .with("path", |source| &source.path)
            .with("format", |source| source.format)
            .with("rank", |source| source.rank)
            .with("rank_from", |source| word(source.rank_from))
            .with("host", |source| source.host.as_ref())
            .with("devices", |source| source.devices.join("; "))
            .with("start_us", |source| source.start_us)
            .with("end_us", |source| source.end_us)
            .with("events", |source| source.events.values().sum::<usize>())
            .with("steps", |source| source.steps.len())
            .with("has_stacks", |source| source.has_stacks)
            .with("has_shapes", |source| source.has_shapes)
            .with("diagnostics", |source| {
                let rows = source.diagnostics.iter();
                rows.map(|row| format!("{}={}", word(row.kind), row.count))
                    .collect::<Vec<_>>()
                    .join(" ")
            });
        vec![table.finish()]
    }
}

/// It describes the sources whole, whatever the scope.
pub fn run(dataset: &Dataset) -> Result<InfoResult> {
    let mut sources = dataset.map(|view| Ok(describe(view)))?;
    for (source, summary) in sources.iter_mut().zip(dataset.sources.iter()) {
        source.diagnostics = DiagnosticRow::all(&summary.diagnostics);
    }
    let intake = &dataset.intake;
    let failed = intake.failures.iter().map(|error| FileNote {
        path: error.path().unwrap_or("".as_ref()).to_string_lossy().into(),
        reason: error.reason(),
    });
    let skipped = intake.skipped.iter().map(|file| FileNote {
        path: file.path.to_string_lossy().into(),
        reason: file.reason.clone(),
    });
    Ok(InfoResult {
        sources,
        failed: failed.collect(),
        skipped: skipped.collect(),
        warnings: intake.warnings.iter().map(|warning| warning.text.clone()).collect(),
    })
}

/// Leaves `diagnostics` empty: they are in the source's summary.
fn describe(view: View) -> SourceInfo {
    let trace = view.trace;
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
        missing: super::lacks(view, lacks),
        events,
    }
}
