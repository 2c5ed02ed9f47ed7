//! What `steps` finds, as tables.

use super::{SourceSteps, StepRow, StepsResult, Total};
use crate::analysis::Outcome;
use crate::analysis::table::{Share, Table};
use crate::dataset::notices::about_missing;
use crate::model::{Notice, NoticeKind, Phase};

impl Outcome for StepsResult {
    fn tables(&self) -> Vec<Table> {
        let mut tables = Vec::new();
        if self.sources.iter().any(|source| source.sequence.is_some()) {
            tables.push(sequences(&self.sources));
        }
        tables.extend([steps(&self.sources), breakdowns(&self.sources)]);
        tables
    }

    fn notices(&self) -> Vec<Notice> {
        let mut notices =
            about_missing(self.sources.iter().map(|source| (&source.path, &source.missing)));
        notices.extend(about_bubbles(&self.sources, self.is_subset));
        notices
    }
}

pub fn about_bubbles(sources: &[SourceSteps], is_subset: bool) -> Option<Notice> {
    let text = "with Options::ranks, bubbles are measured against the chosen stages alone";
    let applies = is_subset && sources.iter().any(|source| source.is_pipeline);
    applies.then(|| Notice::warning(NoticeKind::Selection, text))
}

#[derive(Clone, Copy)]
struct Row<'a> {
    source: &'a SourceSteps,
    /// `None` for the work that is in no step.
    step: Option<&'a StepRow>,
    category: &'a str,
    total: Total,
}

/// A row for each step and category, and one for what is in no step.
fn steps(sources: &[SourceSteps]) -> Table {
    let mut rows = Vec::new();
    for source in sources {
        for step in &source.steps {
            let row = Row { source, step: Some(step), category: "", total: Total::default() };
            if step.categories.is_empty() {
                rows.push(row);
            }
            for (category, &total) in &step.categories {
                rows.push(Row { category, total, ..row });
            }
        }
        if source.unassigned_count > 0 {
            let total = Total { time_us: source.unassigned_us, count: source.unassigned_count };
            rows.push(Row { source, step: None, category: "unassigned", total });
        }
    }
    Table::of("steps", rows)
        .with("path", |row| &row.source.path)
        .with("rank", |row| row.source.rank)
        .with("number", |row| Some(row.step?.number))
        .with("phase", |row| row.step?.phase.map(Phase::label))
        .with("wall_us", |row| Some(row.step?.wall_us))
        .with("gpu_span_us", |row| Some(row.step?.gpu_span_us))
        .with("busy_us", |row| Some(row.step?.busy_us))
        .with("bubble", |row| row.step?.bubble.map(Share))
        .with("category", |row| row.category)
        .with("time_us", |row| row.total.time_us)
        .with("count", |row| row.total.count)
        .finish()
}

fn breakdowns(sources: &[SourceSteps]) -> Table {
    Table::of("gpu", sources)
        .with("path", |source| &source.path)
        .with("rank", |source| source.rank)
        .with("span_us", |source| source.gpu.span_us)
        .with("idle_us", |source| source.gpu.idle_us)
        .with("compute_us", |source| source.gpu.compute_us)
        .with("comm_us", |source| source.gpu.comm_us)
        .with("exposed_comm_us", |source| source.gpu.exposed_comm_us)
        .with("exposed_memcpy_us", |source| source.gpu.exposed_memcpy_us)
        .finish()
}

fn sequences(sources: &[SourceSteps]) -> Table {
    let mut rows = Vec::new();
    for source in sources {
        if let Some(sequence) = &source.sequence {
            rows.extend(sequence.runs.iter().map(|streak| (source, sequence.number, streak)));
        }
    }
    Table::of("sequence", rows)
        .with("path", |(source, ..)| &source.path)
        .with("rank", |(source, ..)| source.rank)
        .with("number", |(_, number, _)| number)
        .with("offset_us", |(.., streak)| streak.offset_us)
        .with("time_us", |(.., streak)| streak.time_us)
        .with("count", |(.., streak)| streak.count)
        .with("name", |(.., streak)| &streak.name)
        .finish()
}
