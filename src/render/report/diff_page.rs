//! `diff` as a page.

use super::chart::{Axis, Chart, Mark};
use super::figures::{amount, colour};
use super::sections::Section;
use super::table::HtmlTable;
use super::{Page, title};
use crate::analysis::diff::{DiffResult, PhaseChange, Verdict};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::model::Nanos;
use crate::render::diff::{notices_of, tables};
use crate::text::{counted, name, shorten};

/// `top` is the most rows of a table, and `reword` puts each notice in the caller's own terms.
pub fn page(
    result: &DiffResult,
    [before, after]: [&Dataset; 2],
    top: usize,
    reword: fn(&str) -> String,
) -> Result<String> {
    let charts = result
        .phases
        .iter()
        .filter(|change| change.verdict != Verdict::WithinNoise && !change.parts.is_empty());
    let section = Section {
        title: "What changed".into(),
        figures: charts.map(|change| parts_chart(change).draw()).collect::<Result<_>>()?,
        tables: tables(result, top).iter().map(HtmlTable::new).collect(),
        ..Section::default()
    };
    let notices = [notices_of("before", before), notices_of("after", after)].concat();
    let page = Page {
        title: format!(
            "From {} to {}",
            name(&title(&before.sources)),
            name(&title(&after.sources))
        ),
        subtitle: format!(
            "{} before, and {} after",
            counted(result.before.ranks, "rank"),
            result.after.ranks
        ),
        findings: result.findings.clone(),
        sections: if section.tables.is_empty() { Vec::new() } else { vec![section] },
        notices,
    };
    page.render(reword)
}

fn parts_chart(change: &PhaseChange) -> Chart {
    let mut marks = Vec::new();
    for (row, part) in change.parts.iter().enumerate() {
        let y = -(row as f64);
        for (index, (side, time)) in
            [("before", part.before_us), ("after", part.after_us)].into_iter().enumerate()
        {
            let top = y + 0.38 - 0.38 * index as f64;
            let text = format!(
                "{}: {} ms {side}",
                shorten(&name(&part.name), 60),
                amount(time.as_millis())
            );
            marks.push(Mark::Block(
                [(0.0, top - 0.38), (time.as_millis(), top)],
                colour(index),
                text,
            ));
        }
    }
    let longest = change
        .parts
        .iter()
        .map(|part| part.before_us.max(part.after_us))
        .max()
        .unwrap_or(Nanos::ZERO);
    let of_phase =
        change.phase.map_or(String::new(), |phase| format!(" of {} steps", phase.label()));
    Chart {
        title: format!("The critical path{of_phase}, before and after"),
        note: "The time that each part has on the path of a mean step.".into(),
        x: Axis::amount("ms a step", longest.as_millis()),
        height: (36 * change.parts.len() as u32).max(56),
        y: Axis::rows(change.parts.iter().map(|part| shorten(&name(&part.name), 32)).collect()),
        marks,
        legend: vec![("before".into(), colour(0)), ("after".into(), colour(1))],
    }
}
