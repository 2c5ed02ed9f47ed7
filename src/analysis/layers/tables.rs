//! What `layers` finds, as vLLM's tables and in sentences.

use super::{ByStep, Coverage, LayersResult, Node, Profile, SourceLayers};
use crate::analysis::Outcome;
use crate::analysis::table::{Table, TableBuilder};
use crate::dataset::notices::about_missing;
use crate::model::{Nanos, Notice, NoticeKind};
use crate::text::{percent, shorten};

impl Outcome for LayersResult {
    /// Times are real numbers of microseconds, as pandas writes them for vLLM.
    fn tables(&self) -> Vec<Table> {
        let summary = Table::of("summary", self.rows(|profile| &profile.summary_stats))
            .with("", |row| row.index)
            .with("name", |row| &row.entry.name)
            .with("cuda_time_us", |row| row.entry.cuda_time_us.as_micros())
            .with("pct_cuda_time", |row| row.entry.pct_cuda_time)
            .with("invocations", |row| row.entry.invocations);
        let calls = Table::of("calls", self.rows(|profile| &profile.model_stats))
            .with("", |row| row.index)
            .with("name", |row| &row.entry.name)
            .with("cpu_time_us", |row| row.entry.cpu_time_us.as_micros())
            .with("cuda_time_us", |row| row.entry.cuda_time_us.as_micros())
            .with("pct_cuda_time", |row| row.entry.pct_cuda_time)
            .with("trace", |row| &row.entry.trace);
        vec![self.tell_apart(summary), self.tell_apart(calls)]
    }

    fn findings(&self) -> Vec<String> {
        match self.sources() {
            [source] => describe_coverage(&source.coverage),
            _ => Vec::new(),
        }
    }

    fn notices(&self) -> Vec<Notice> {
        match self {
            Self::ByStep(document) => about_phases(document),
            _ => about_missing(self.sources().iter().map(|source| (&source.path, &source.missing))),
        }
    }
}

/// An entry, with the profile that it is of.
struct Row<'a, E> {
    /// Its place within that profile.
    index: usize,
    entry: &'a E,
    source: Option<&'a SourceLayers>,
    phase: Option<&'a String>,
}

// Derived, these would ask the same of `E`, which is only referred to.
impl<E> Copy for Row<'_, E> {}

impl<E> Clone for Row<'_, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl LayersResult {
    fn rows<E>(&self, tree: fn(&Profile) -> &Vec<Node<E>>) -> Vec<Row<'_, E>> {
        let mut profiles = Vec::new();
        for source in self.sources() {
            profiles.push((&source.profile, Some(source), None));
        }
        if let Self::ByStep(document) = self {
            for (phase, profile) in &document.phases {
                profiles.push((profile, None, Some(phase)));
            }
        }
        let mut rows = Vec::new();
        for (profile, source, phase) in profiles {
            for (index, (_, entry)) in Node::flatten(tree(profile)).into_iter().enumerate() {
                rows.push(Row { index, entry, source, phase });
            }
        }
        rows
    }

    /// Adds the columns that tell several profiles apart.
    fn tell_apart<E>(&self, table: TableBuilder<Row<'_, E>>) -> Table {
        match self {
            Self::One(_) => table,
            Self::Many { .. } => table
                .with("path", |row| Some(&row.source?.path))
                .with("rank", |row| row.source?.rank)
                .with("run", |row| Some(row.source?.run)),
            Self::ByStep(_) => table.with("phase", |row| row.phase),
        }
        .finish()
    }
}

fn about_phases(document: &ByStep) -> Vec<Notice> {
    let mut notices = Vec::new();
    if document.left_out > Nanos::ZERO {
        let text = format!(
            "{} of GPU time is under no module of a prefill or decode step",
            document.left_out
        );
        notices.push(Notice::remark(NoticeKind::Selection, text));
    }
    if document.phases.len() == 1 || document.phases[0].summary_stats.is_empty() {
        let text = "vLLM's plot tool needs both prefill and decode steps, and this trace has only one kind";
        notices.push(Notice::warning(NoticeKind::Selection, text));
    }
    let empty = document.phases.iter().filter(|(_, profile)| profile.summary_stats.is_empty());
    let empty: Vec<&str> = empty.map(|(name, _)| name.as_str()).collect();
    if !empty.is_empty() {
        let text = format!(
            "vLLM's table tool fails on a phase with no modules: {}",
            shorten(&empty.join(", "), 100)
        );
        notices.push(Notice::warning(NoticeKind::Selection, text));
    }
    for text in about_replays(&document.coverage) {
        notices.push(Notice::remark(NoticeKind::Content, text));
    }
    notices
}

pub fn describe_coverage(coverage: &Coverage) -> Vec<String> {
    let figure = |time: Nanos| {
        format!("{} us ({})", time.micros_text(), percent(time.share_of(coverage.total_us)))
    };
    let parts = [
        ("  from backward passes", coverage.backward_us),
        ("  from recomputation", coverage.recomputed_us),
        (
            "  from graph replays, whose inner modules are not recorded",
            coverage.graphs_in_modules_us,
        ),
        ("Graph replays outside modules", coverage.graph_replays_us),
        ("Unattributed", coverage.unattributed_us),
        ("  with no recorded launch", coverage.no_launch_us),
    ];
    let covered = format!(
        "The tree covers {} of {} us of GPU time",
        figure(coverage.modules_us),
        coverage.total_us.micros_text()
    );
    let rest = parts
        .into_iter()
        .filter(|(_, time)| *time > Nanos::ZERO)
        .map(|(name, time)| format!("{name}: {}", figure(time)));
    let without_comm = (coverage.non_comm_us < coverage.total_us).then(|| {
        format!(
            "Leaving out communication, the tree covers {}",
            percent(coverage.non_comm_in_modules_us.share_of(coverage.non_comm_us))
        )
    });
    [covered].into_iter().chain(rest).chain(without_comm).chain(about_replays(coverage)).collect()
}

fn about_replays(coverage: &Coverage) -> Vec<String> {
    let replays = &coverage.replays;
    if !replays.was_tried() {
        return Vec::new();
    }
    let mut sentences = replays.findings(coverage.total_us);
    let without_modules = coverage.graph_replays_us + coverage.graphs_in_modules_us;
    if replays.paired > 0 && without_modules == replays.replayed_us {
        sentences.push("The captures record no modules, as with a compiled model; `ops` shows their operators.".into());
    }
    sentences
}
