//! The layer trees, as rows that open and close nested `details` elements.

use std::cmp::Reverse;

use serde::Serialize;

use super::name;
use crate::analysis::layers::{Node, SourceLayers, SummaryEntry, describe_coverage};
use crate::model::Nanos;
use crate::text::{grouped, millis};

const MOST_TREES: usize = 4;
const MOST_ROWS: usize = 600;
/// A module starts open if it has this percentage of the time.
const OPEN_PERCENT: f64 = 25.0;

#[derive(Serialize)]
pub struct Tree {
    title: String,
    notes: Vec<String>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    depth: usize,
    millis: String,
    percent: String,
    calls: String,
    has_children: bool,
    is_open: bool,
    /// How many modules end after this row.
    closes: usize,
}

/// Spread over the sources, since a pipeline's stages hold different layers.
pub fn all(sources: &[SourceLayers]) -> Vec<Tree> {
    sources.iter().step_by(sources.len().div_ceil(MOST_TREES).max(1)).map(tree).collect()
}

fn tree(source: &SourceLayers) -> Tree {
    let roots = &source.profile.summary_stats;
    let mut times: Vec<Nanos> =
        Node::flatten(roots).into_iter().map(|(_, entry)| entry.cuda_time_us).collect();
    times.sort_by_key(|&time| Reverse(time));
    let has_gpu_time = times.first().is_some_and(|&most| most > Nanos::ZERO);
    let least = times.get(MOST_ROWS).copied().unwrap_or_default() + Nanos::new(has_gpu_time.into());
    let mut rows = Vec::new();
    add_rows(roots, 0, least, &mut rows);
    let mut notes = if has_gpu_time {
        describe_coverage(&source.coverage)
    } else {
        vec!["No GPU time was recorded under these modules".into()]
    };
    if times.len() > MOST_ROWS {
        notes.push("The smallest rows are left out".into());
    }
    Tree { title: name(&source.label), notes, rows }
}

fn add_rows(siblings: &[Node<SummaryEntry>], depth: usize, least: Nanos, rows: &mut Vec<Row>) {
    let mut shown: Vec<_> =
        siblings.iter().filter(|node| node.entry.cuda_time_us >= least).collect();
    shown.sort_by_key(|node| Reverse(node.entry.cuda_time_us));
    for Node { entry, children } in shown {
        if rows.len() == MOST_ROWS {
            return;
        }
        let own = rows.len();
        rows.push(Row {
            name: name(&entry.name),
            depth,
            millis: millis(entry.cuda_time_us),
            percent: format!("{:.1}", entry.pct_cuda_time),
            calls: grouped(entry.invocations as u64),
            has_children: false,
            is_open: entry.pct_cuda_time >= OPEN_PERCENT || least == Nanos::ZERO,
            closes: 0,
        });
        add_rows(children, depth + 1, least, rows);
        let last = rows.len() - 1;
        rows[own].has_children = last > own;
        rows[last].closes += usize::from(last > own);
    }
}
