//! What was repaired, dropped, moved or skipped, in as few lines as still name it all.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use super::text::{counted, grouped};
use crate::input::Skipped;
use crate::model::{Diagnostic, Problem, Severity, Summary};
use crate::pipeline::Job;
use crate::transform::Estimate;

/// How many files are named for one kind of finding; `info` names them all.
const NAMED_FILES: usize = 5;

#[derive(Debug, serde::Serialize)]
pub struct Notice {
    pub is_warning: bool,
    pub text: String,
}

impl Notice {
    pub fn new(is_warning: bool, text: impl Into<String>) -> Self {
        Self { is_warning, text: text.into() }
    }
}

fn about_sources(sources: &[Summary]) -> Vec<Notice> {
    let remarks: IndexSet<&String> =
        sources.iter().filter_map(|summary| summary.source.remark.as_ref()).collect();
    let mut notices: Vec<Notice> =
        remarks.into_iter().map(|remark| Notice::new(false, remark)).collect();
    let mut kinds: BTreeMap<Problem, Vec<(&Summary, Diagnostic)>> = BTreeMap::new();
    for summary in sources {
        summary
            .diagnostics
            .iter()
            .for_each(|(problem, found)| kinds.entry(problem).or_default().push((summary, found)));
    }
    for (problem, places) in kinds {
        let is_warning = problem.severity() > Severity::Note;
        let (named, rest) =
            places.split_at(if is_warning { places.len().min(NAMED_FILES) } else { 0 });
        for (Summary { source, .. }, found) in named {
            let is_shared =
                sources.iter().filter(|other| other.source.path == source.path).count() > 1;
            let part = if is_shared { format!(", {}", source.label()) } else { String::new() };
            notices.push(Notice::new(
                true,
                format!("{}{part}: {}", source.path.display(), found.describe(problem)),
            ));
        }
        if !rest.is_empty() {
            let total = grouped(rest.iter().map(|(_, found)| found.count).sum::<u64>());
            let files = counted(rest.len(), if is_warning { "more source" } else { "source" });
            notices.push(Notice::new(
                is_warning,
                format!("{} ({total} in {files})", problem.description()),
            ));
        }
    }
    notices
}

pub fn about_skipped(skipped: &[Skipped]) -> Vec<Notice> {
    let mut reasons: IndexMap<(&str, bool), Vec<String>> = IndexMap::new();
    skipped.iter().for_each(|file| {
        reasons
            .entry((&file.reason, file.is_notable))
            .or_default()
            .push(file.path.display().to_string())
    });
    let notice = |((reason, is_notable), paths): ((&str, bool), Vec<String>)| {
        let more = paths
            .len()
            .checked_sub(NAMED_FILES)
            .filter(|&more| more > 0)
            .map(|more| format!(" and {more} more"))
            .unwrap_or_default();
        Notice::new(
            is_notable,
            format!("skipped {}{more}: {reason}", paths[..paths.len().min(NAMED_FILES)].join(", ")),
        )
    };
    reasons.into_iter().map(notice).collect()
}

/// `estimates` is there if offsets were estimated from collectives.
fn about_offsets(sources: &[Summary], estimates: Option<&[Estimate]>) -> Vec<Notice> {
    let notice = |(index, Summary { source, .. }): (usize, &Summary)| {
        let shifted = format!("{}: offset {}", source.label(), source.offset);
        let Some(estimates) = estimates else {
            return (source.offset.get() != 0).then(|| Notice::new(false, shifted));
        };
        let Estimate { spread, anchors, reference, .. } = estimates[index];
        let name = sources[reference].source.label();
        let has_followers =
            || estimates.iter().any(|other| other.reference == reference && other.anchors > 0);
        Some(match anchors {
            0 if !has_followers() => {
                Notice::new(true, format!("{shifted}; no sound anchor ties it to another clock"))
            }
            0 if reference == index => Notice::new(false, format!("{shifted} (the reference)")),
            0 => Notice::new(false, format!("{shifted} (on the clock of {name})")),
            _ => Notice::new(
                false,
                format!("{shifted}, spread {spread}, {} to {name}", counted(anchors, "anchor")),
            ),
        })
    };
    sources.iter().enumerate().filter_map(notice).collect()
}

/// All that there is to say about a job.
pub fn about_job(job: &Job) -> Vec<Notice> {
    let mut notices = about_skipped(&job.skipped);
    notices.extend(job.failures.iter().map(|error| Notice::new(true, format!("left out {error}"))));
    notices.extend(about_sources(&job.sources));
    notices.extend(about_clocks(job));
    notices
}

/// The offsets, and the warnings about the sources together.
pub fn about_clocks(job: &Job) -> Vec<Notice> {
    let mut notices = about_offsets(&job.sources, job.estimates.as_deref());
    notices.extend(job.warnings.iter().map(|warning| Notice::new(true, warning)));
    notices
}

/// Takes each source's path with what it lacks.
pub fn about_missing<'a>(
    sources: impl Iterator<Item = (&'a String, &'a Vec<String>)>,
) -> Vec<Notice> {
    let mut lacks: IndexMap<&str, Vec<&str>> = IndexMap::new();
    sources.for_each(|(path, missing)| {
        missing.iter().for_each(|advice| lacks.entry(advice).or_default().push(path))
    });
    let notice = |(advice, paths): (&str, Vec<&str>)| match paths[..] {
        [path] => Notice::new(true, format!("{path} has {advice}")),
        _ => Notice::new(true, format!("{} have {advice}", counted(paths.len(), "source"))),
    };
    lacks.into_iter().map(notice).collect()
}
