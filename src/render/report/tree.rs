//! The layer trees, as rows that open and close nested `details` elements.

use std::cmp::Reverse;

use serde::Serialize;

use super::table::{HtmlCell, name_cells};
use crate::analysis::layers::{Node, SourceLayers, SummaryEntry, about_low_coverage};
use crate::analysis::report::Report;
use crate::model::Nanos;
use crate::text::{counted, grouped, name, percent};

const MOST_TREES: usize = 4;
const MOST_ROWS: usize = 300;
/// A module starts open if it has this percentage of the time.
const OPEN_PERCENT: f64 = 25.0;

#[derive(Serialize)]
pub struct Tree {
    title: String,
    pub notes: Vec<String>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: HtmlCell,
    depth: usize,
    time: String,
    percent: String,
    calls: String,
    has_children: bool,
    is_open: bool,
    /// How many modules end after this row.
    closes: usize,
}

/// That of the rank which a finding names, and others spread over the sources, since a pipeline's
/// stages hold different layers. The sentence says which are left out.
pub fn all(report: &Report) -> (Vec<Tree>, Option<String>) {
    let sources: Vec<&SourceLayers> =
        report.layers.iter().filter(|source| source.coverage.modules_us > Nanos::ZERO).collect();
    let mut shown: Vec<usize> =
        (0..sources.len()).step_by(sources.len().div_ceil(MOST_TREES).max(1)).collect();
    if let Some(named) = sources.iter().position(|source| report.names(source.run, source.rank)) {
        shown.retain(|&place| place != named);
        shown.insert(0, named);
        shown.truncate(MOST_TREES);
    }
    let note = (shown.len() < sources.len()).then(|| {
        format!("The trees are of {} of the {}.", shown.len(), counted(sources.len(), "source"))
    });
    (shown.into_iter().map(|place| tree(sources[place])).collect(), note)
}

fn tree(source: &SourceLayers) -> Tree {
    let roots = &source.profile.summary_stats;
    let mut times: Vec<Nanos> =
        Node::flatten(roots).into_iter().map(|(_, entry)| entry.cuda_time_us).collect();
    times.retain(|&time| time > Nanos::ZERO);
    times.sort_by_key(|&time| Reverse(time));
    let least = times.get(MOST_ROWS - 1).copied().unwrap_or(Nanos::new(1));
    let mut rows = Vec::new();
    add_rows(roots, 0, least, &mut rows);

    let coverage = &source.coverage;
    let mut notes = vec![about_low_coverage(coverage).unwrap_or_else(|| {
        format!(
            "Shares are of the {} under modules, which is {} of the GPU's work.",
            coverage.modules_us.rounded(),
            percent(coverage.modules_us.share_of(coverage.total_us))
        )
    })];
    if rows.len() < times.len() {
        notes.push(format!("This leaves out {}.", counted(times.len() - rows.len(), "small row")));
    }
    Tree { title: name(&source.label), notes, rows }
}

fn add_rows(siblings: &[Node<SummaryEntry>], depth: usize, least: Nanos, rows: &mut Vec<Row>) {
    let mut shown: Vec<_> =
        siblings.iter().filter(|node| node.entry.cuda_time_us >= least).collect();
    shown.sort_by_key(|node| Reverse(node.entry.cuda_time_us));
    let names: Vec<&str> = shown.iter().map(|node| node.entry.name.as_str()).collect();
    for (Node { entry, children }, name) in shown.into_iter().zip(name_cells(&names)) {
        if rows.len() == MOST_ROWS {
            return;
        }
        let own = rows.len();
        rows.push(Row {
            name,
            depth,
            time: entry.cuda_time_us.rounded().to_string(),
            percent: format!("{:.1}", entry.pct_cuda_time),
            calls: grouped(entry.invocations as u64),
            has_children: false,
            is_open: entry.pct_cuda_time >= OPEN_PERCENT,
            closes: 0,
        });
        add_rows(children, depth + 1, least, rows);
        let last = rows.len() - 1;
        if last > own {
            rows[own].has_children = true;
            rows[last].closes += 1;
        }
    }
}
